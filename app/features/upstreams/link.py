"""HTTP to one tenant's one upstream. It keeps no cookies, follows no redirects and retries nothing."""

import asyncio
import secrets
import socket
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from uuid import UUID

import httpx2
import orjson

from app.aio.budget import Claim, loads_claimed, take_turn
from app.core.codec import Json
from app.core.errors import Code, ControlUnavailable, Failure
from app.core.model import Upstream
from app.crypto.signing import ASSERTION_HEADER, upstream_audience
from app.store.signing_keys import Signer

ASSERTION_SECONDS = 60
MAY_HAVE_ACTED = "It may have acted. Check before you call again."
NOTHING_SENT = "The call was not sent. Try again later."
# A stream may hold many messages. Without an end to them, one upstream could keep a process busy until its timeout.
_STREAM_ALLOWANCE = 10
_LINES_A_TURN = 20
_SHORTEST_SECRET = 8
_TIMEOUTS = {"timeout": {"connect": 5}}
# Servers commonly close an idle connection after 5 s, and a call that races with that cannot be retried.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=50, keepalive_expiry=3)
# The HTTP client takes in whatever has arrived, before anything can count it.
_SMALL_WINDOW = [(socket.SOL_SOCKET, socket.SO_RCVBUF, 131_072)]
_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "accept-encoding": "identity",
}

_tls = cache(httpx2.create_ssl_context)


class Link:
    def __init__(self, tenant_id: UUID, tenant_name: str, upstream: Upstream, signer: Signer) -> None:
        self.upstream = upstream
        self._signer = signer
        self._url = httpx2.URL(upstream.url)
        self._claims = {
            "iss": "gatepost",
            "aud": upstream_audience(tenant_name, upstream.name),
            "tenant": tenant_name,
            "tenant_id": str(tenant_id),
        }
        verify = _tls() if self._url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._transport = httpx2.AsyncHTTPTransport(verify, limits=_LIMITS, socket_options=_SMALL_WINDOW)

    async def send(
        self, verb: str, actor: str | None, headers: Mapping[str, str], message: Json | None = None
    ) -> httpx2.Response:
        """The caller closes the response. With no actor, the gateway speaks for itself."""
        await take_turn()  # The HTTP client is slow enough for a burst of calls to hold the event loop.
        now = int(time.time())
        who = {"sub": actor, "actor": actor} if actor else {}
        times = {"iat": now, "exp": now + ASSERTION_SECONDS, "jti": secrets.token_hex(8)}
        assertion = (await self._signer.key()).sign(self._claims | who | times)
        every_header = {**self.upstream.headers, **_HEADERS, **headers, ASSERTION_HEADER: assertion}
        content = orjson.dumps(message) if message else None
        request = httpx2.Request(verb, self._url, headers=every_header, content=content, extensions=_TIMEOUTS)
        with self._network_faults():
            return await self._transport.handle_async_request(request)

    async def tell(self, verb: str, actor: str | None, headers: Mapping[str, str], message: Json | None = None) -> None:
        """For a message that needs no answer, and whose loss there is no remedy for."""
        with suppress(Failure, ControlUnavailable, TimeoutError):
            async with asyncio.timeout(5):
                response = await self.send(verb, actor, headers, message)
                await finish(response, self.messages(response))

    async def messages(self, response: httpx2.Response) -> AsyncGenerator[Json, None]:
        is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        with self._network_faults(), Claim(MAY_HAVE_ACTED) as claim:
            async for data in self._events(response, claim) if is_stream else self._body(response, claim):
                message: Any = None
                with suppress(ValueError):
                    message = await loads_claimed(data, claim)
                if isinstance(message, dict):
                    yield message
                elif data.strip() and response.is_success:
                    raise self.unavailable("did not answer with JSON-RPC")

    def unavailable(self, what: str, hint: str = MAY_HAVE_ACTED) -> Failure:
        return Failure(Code.UPSTREAM_UNAVAILABLE, f"The upstream {self.upstream.name} {what}.", hint)

    def without_credentials(self, text: str) -> str:
        """For the upstream's error messages, which tend to quote a key that they refuse."""
        for value in (*self.upstream.headers.values(), *self._url.params.values()):
            for word in value.split():
                text = text.replace(word, "[redacted]") if len(word) >= _SHORTEST_SECRET else text
        return text

    async def close(self) -> None:
        await self._transport.aclose()

    async def _body(self, response: httpx2.Response, claim: Claim) -> AsyncIterator[bytes]:
        body, expected = bytearray(), int(response.headers.get("content-length", 0))
        try:
            async for chunk in response.aiter_raw():
                body += chunk
                self._check_size(size := max(len(body), expected))
                claim.resize(2 * size)
                await take_turn()
            whole = bytes(body)
        finally:
            body.clear()  # A traceback would keep it until the next collection.
        yield whole

    async def _events(self, response: httpx2.Response, claim: Claim) -> AsyncIterator[bytes]:
        """The data of each server-sent event of the type `message`."""
        line, data, kind = bytearray(), bytearray(), b""
        async for chunk in response.aiter_raw():
            self._check_size(response.num_bytes_downloaded, _STREAM_ALLOWANCE)
            *ends, rest = chunk.split(b"\n")
            for number, end in enumerate(ends, 1):
                if number % _LINES_A_TURN == 0:
                    await asyncio.sleep(0)  # One chunk can hold thousands, and other requests are waiting.
                line += end
                if line.startswith(b"data:"):
                    data += line[5:] + b"\n"
                    self._check_size(len(data))
                elif line.startswith(b"event:"):
                    kind = bytes(line[6:].strip())
                elif not line.strip():
                    if data and kind in {b"", b"message"}:
                        yield bytes(data)
                    data, kind = bytearray(), b""
                line.clear()
            line += rest
            self._check_size(len(line) + len(data))
            claim.resize(2 * (len(line) + len(data)))
            await take_turn()

    def _check_size(self, size: int, allowance: int = 1) -> None:
        if size > (limit := allowance * self.upstream.max_bytes):
            message = f"The upstream {self.upstream.name} answered with more than {limit:,} bytes."
            raise Failure(Code.TOO_LARGE, message, "It may have acted. Ask it for less.")

    @contextmanager
    def _network_faults(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            what = "has a certificate that is not trusted" if "CERTIFICATE" in str(error) else "cannot be reached"
            raise self.unavailable(what, NOTHING_SENT) from None
        except (httpx2.HTTPError, ssl.SSLError):
            raise self.unavailable("broke off the connection") from None


async def finish(response: httpx2.Response, rest: AsyncGenerator[Json, None], timeout: float = 1) -> None:
    """Only a response that was read to its end leaves a connection that can be used again."""
    try:
        with suppress(Failure, TimeoutError):
            async with asyncio.timeout(timeout):
                async for _ in rest:
                    pass
    finally:
        await rest.aclose()
        await response.aclose()
