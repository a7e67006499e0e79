"""One HTTP request and its reply, which is plain JSON until something needs a stream."""

import asyncio
import time

import orjson
from starlette.types import Receive, Scope, Send

from app.aio.budget import Claim, charge
from app.core.call import new_request_id
from app.core.codec import SMALL_BYTES
from app.core.errors import ProtocolError
from app.transport.jsonrpc import MAX_MESSAGE_BYTES, failure, too_large

_LARGE_REPLY_BYTES = 200_000
_JSON = (b"content-type", b"application/json")
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class ClientGone(Exception):
    pass


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.peer: str = scope["client"][0] if scope.get("client") else ""
        self.headers = read_headers(scope)
        self.request_id = new_request_id()
        self.message_id: str | int | None = None
        self.size = 0
        """Of the body, as far as it has been read."""
        self.is_streaming = False
        self.last_sent = time.monotonic()
        self._reply_headers = [(b"x-request-id", self.request_id.encode())]
        self._receive = receive
        self._send = send

    @property
    def accepts_stream(self) -> bool:
        accept = self.headers.get("accept", "*/*")
        return "text/event-stream" in accept or "*/*" in accept

    async def body(self, claim: Claim) -> bytes:
        if int(self.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
            raise too_large()
        chunks = []
        while True:
            event = await self._receive()
            if event["type"] == "http.disconnect":
                raise ClientGone
            chunks.append(event["body"])
            self.size += len(event["body"])
            if self.size > MAX_MESSAGE_BYTES:
                raise too_large()
            if not event.get("more_body"):
                return b"".join(chunks)
            if self.size > SMALL_BYTES:
                claim.resize(2 * self.size)

    async def disconnection(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def add_header(self, name: str, value: object) -> None:
        self._reply_headers.append((name.encode(), str(value).encode()))

    async def push(self, message: object = None) -> None:
        """Send an event, or with no message a comment that keeps proxies from timing out."""
        if not self.is_streaming:
            self.is_streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": self._reply_headers + _STREAM})
        self.last_sent = time.monotonic()
        await self._send({"type": "http.response.body", "body": _event(message), "more_body": True})

    async def refuse(self, error: ProtocolError) -> None:
        is_unanswerable = self.is_streaming and self.method != "POST"
        await self.finish(None if is_unanswerable else failure(self.message_id, error), error.status)

    async def finish(self, message: object = None, status: int = 200) -> None:
        if self.is_streaming:
            body = _event(message)
        else:
            body = b"" if message is None else orjson.dumps(message)
            headers = [*self._reply_headers, (b"content-length", b"%d" % len(body))]
            if body:
                headers.append(_JSON)
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
        if len(body) > _LARGE_REPLY_BYTES:
            charge(len(body))
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
            await asyncio.sleep(0)  # The write is deferred. After it, a send waits until the client has read.
            body = b""
        await self._send({"type": "http.response.body", "body": body})


def read_headers(scope: Scope) -> dict[str, str]:
    """A repeated header is joined with commas, so a doubled credential or routing header matches nothing."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _event(message: object) -> bytes:
    return b": ping\n\n" if message is None else b"event: message\ndata: %b\n\n" % orjson.dumps(message)
