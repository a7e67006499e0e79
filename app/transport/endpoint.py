"""The Streamable HTTP endpoint. It keeps no session in memory, so any process serves any request."""

import asyncio
from dataclasses import dataclass
from typing import Any

import orjson
from mcp_types import INTERNAL_ERROR, INVALID_REQUEST
from starlette.types import Receive, Scope, Send

from app.aio.budget import RequestClaim, sender
from app.core import sdk
from app.core.call import Call, Client
from app.core.codec import Json
from app.core.errors import Code, ControlUnavailable, Failure, InsufficientScope, ProtocolError, Unauthenticated
from app.core.model import Caller
from app.gateway.methods import LISTEN
from app.gateway.pipeline import Pipeline
from app.identity.authenticator import Authenticator
from app.transport import jsonrpc, session_ids
from app.transport.challenges import Challenges
from app.transport.channel import HttpChannel
from app.transport.exchange import ClientGone, Exchange
from app.transport.open_requests import OpenRequests
from app.transport.origins import Origins
from app.transport.refusals import Refusals

MAX_BATCH = 50
_RETRY_SECONDS = 2
# A smaller message is decoded even past its sender's limit, so that the refusal can carry its id.
_COSTLY_BYTES = 65_536


class _Audited(ProtocolError):
    """It came out of the pipeline, which has recorded it."""


@dataclass
class Endpoint:
    pipeline: Pipeline
    authenticator: Authenticator
    origins: Origins
    challenges: Challenges
    refusals: Refusals
    open_requests: OpenRequests
    draining: asyncio.Event

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, caller = Exchange(scope, receive, send), None
        try:
            self.origins.check(exchange.headers)
            caller = await self.authenticator.authenticate(exchange.headers.get("authorization"))
            sender.set(caller.tenant.id)
            with RequestClaim() as claim:
                return await self._answer(exchange, caller, claim)
        except ClientGone:
            return await exchange.finish(None, 503)
        except ProtocolError as refused:
            return await exchange.refuse(refused)
        except Unauthenticated as refused:
            error = await self.refusals.refuse(refused, self._address(exchange), exchange.headers, exchange.request_id)
            if error.status > 403:
                exchange.add_header("retry-after", error.data.get("retry_after_seconds", _RETRY_SECONDS))
            if refused.status == 401:
                exchange.add_header("www-authenticate", self.challenges.sign_in(exchange.headers, refused))
        except Failure as failure:
            error = _past_a_limit(failure)
            exchange.add_header("retry-after", failure.details.get("retry_after_seconds", _RETRY_SECONDS))
        except ControlUnavailable:
            if caller is None:
                await self.refusals.count_outage(self._address(exchange), exchange.headers, exchange.request_id)
            error = _outage()
            exchange.add_header("retry-after", _RETRY_SECONDS)
        return await exchange.refuse(error)

    async def _answer(self, exchange: Exchange, caller: Caller, claim: RequestClaim) -> None:
        if exchange.method != "POST":
            return await self._stream(exchange, caller, _handshake_client(exchange, caller))
        message = None
        try:
            message = await self._read(exchange, caller, claim)
            exchange.message_id, client = jsonrpc.id_of(message), _handshake_client(exchange, caller)
            if type(message) is list:
                reply: object = await self._batch(exchange, caller, client, message, claim)
            else:
                reply = await self._receive(exchange, caller, client, jsonrpc.check(message), exchange.size)
        except (ProtocolError, Failure) as refused:
            await self._audit_refusal(exchange, caller, message, refused, exchange.size)
            raise
        return await exchange.finish(reply, 200 if reply else 202)

    async def _read(self, exchange: Exchange, caller: Caller, claim: RequestClaim) -> Any:
        body = await exchange.body(claim)
        if len(body) > _COSTLY_BYTES:
            claim.resize(2 * len(body))
            is_answer = session_ids.names_question(caller.member_id, body)
            if not (is_answer and self.pipeline.admits_ending(caller, len(body))):
                await self.pipeline.check_allowance(caller)
        return await jsonrpc.decode_claimed(body, claim)

    async def _receive(
        self, exchange: Exchange, caller: Caller, client: Client, message: Json, size: int, *, in_batch: bool = False
    ) -> Json | None:
        version = exchange.headers.get("mcp-protocol-version")
        is_modern = jsonrpc.is_modern(message, version)
        if is_modern and not client.session and "_meta" not in message.get("params", ()):
            _check_version(version)
        if "method" not in message or "id" not in message:
            if is_modern or not _ends_work(caller, message) or not self.pipeline.admits_ending(caller, size):
                await self.pipeline.admit(self._as_call(exchange, caller, message, size))
            return None if is_modern else await self._pass_on(caller, client, message)

        method, params = message["method"], message["params"]
        if is_modern:
            client = jsonrpc.modern_client(message, exchange.headers)
        elif method == "initialize":
            client = jsonrpc.handshake_client(params)
            exchange.add_header("mcp-session-id", session_ids.issue(caller.member_id, client))
        channel = self._channel(exchange, caller, client)
        channel.may_stream = not in_batch
        if method == LISTEN and is_modern:
            _require_stream(channel)
        call = Call(
            caller,
            client,
            channel,
            method,
            params,
            message["id"],
            exchange.request_id,
            self._address(exchange),
            exchange.headers,
            size,
        )
        try:
            return jsonrpc.success(call.id, await channel.supervise(call.id, self.pipeline.serve(call)))
        except ProtocolError as error:
            if isinstance(error, InsufficientScope):
                exchange.add_header("www-authenticate", self.challenges.step_up(exchange.headers, error))
            raise _Audited(error.code, error.message, error.data, status=error.status) from None

    async def _audit_refusal(
        self, exchange: Exchange, caller: Caller, message: Any, error: ProtocolError | Failure, size: int
    ) -> None:
        if not isinstance(error, _Audited):
            await self.pipeline.refuse(self._as_call(exchange, caller, message, size), error)

    def _as_call(self, exchange: Exchange, caller: Caller, message: Any, size: int) -> Call:
        """As much as can be read of a message that never reaches the pipeline."""
        method, params = (message.get("method"), message.get("params")) if type(message) is dict else (None, None)
        client = Client(jsonrpc.OLDEST_VERSION, exchange.headers.get("user-agent"), {})
        return Call(
            caller,
            client,
            self._channel(exchange, caller, client),
            method if type(method) is str else exchange.method,
            params if type(params) is dict else {},
            request_id=exchange.request_id,
            address=self._address(exchange),
            size=size,
        )

    async def _pass_on(self, caller: Caller, client: Client, message: Json) -> Any:
        if "method" not in message:
            await self.open_requests.answer(caller, message)
        elif message["method"] == "notifications/cancelled":
            request_id = jsonrpc.id_of({"id": message["params"].get("requestId")})
            if request_id is not None:
                await self.open_requests.cancel(caller, client, request_id)

    async def _batch(
        self, exchange: Exchange, caller: Caller, client: Client, messages: list[Any], claim: RequestClaim
    ) -> list[object] | None:
        if client.version != jsonrpc.OLDEST_VERSION or not 0 < len(messages) <= MAX_BATCH:
            text = f"Only protocol 2025-03-26 has batches, of 1 to {MAX_BATCH} messages. Send one message a request."
            raise ProtocolError(INVALID_REQUEST, text, status=400)
        replies: list[object] = []
        sizes = [len(orjson.dumps(message)) for message in messages]
        sizes[-1] += max(0, exchange.size - sum(sizes))  # Spaces and repeated keys had to be decoded too.
        for at, message in enumerate(messages):
            try:
                reply = await self._reply_in_batch(exchange, caller, client, message, sizes[at])
            except ControlUnavailable:
                if not replies:
                    raise
                return [*replies, *(jsonrpc.failure(jsonrpc.id_of(each), _outage()) for each in messages[at:])]
            if reply:
                replies.append(orjson.Fragment(encoded := orjson.dumps(reply)))
                claim.keep(len(encoded))
        return replies or None

    async def _reply_in_batch(
        self, exchange: Exchange, caller: Caller, client: Client, message: Any, size: int
    ) -> Json | None:
        """A refusal is this message's alone, since those before it have already run."""
        try:
            try:
                return await self._receive(exchange, caller, client, jsonrpc.check(message), size, in_batch=True)
            except (ProtocolError, Failure) as refused:
                await self._audit_refusal(exchange, caller, message, refused, size)
                raise
        except ProtocolError as error:
            return jsonrpc.failure(jsonrpc.id_of(message), error)
        except Failure as failure:
            return jsonrpc.failure(jsonrpc.id_of(message), _past_a_limit(failure))

    async def _stream(self, exchange: Exchange, caller: Caller, client: Client) -> None:
        if exchange.method != "GET" or not client.session:
            exchange.add_header("allow", "GET, POST" if client.session else "POST")
            raise ProtocolError(INVALID_REQUEST, "Send MCP messages with POST. Sessions need no closing.", status=405)
        channel = self._channel(exchange, caller, client)
        _require_stream(channel)
        call = Call(caller, client, channel, "GET", {})
        try:
            await self.pipeline.admit(call)
            await channel.supervise(None, self.pipeline.notices.stream(call))
        except Failure as past_a_limit:
            await self._audit_refusal(exchange, caller, None, past_a_limit, 0)
            raise

    def _channel(self, exchange: Exchange, caller: Caller, client: Client) -> HttpChannel:
        return HttpChannel(exchange, caller, client, self.open_requests, self.authenticator.authenticate, self.draining)

    def _address(self, exchange: Exchange) -> str:
        return self.origins.client_address(exchange.peer, exchange.headers)


def _handshake_client(exchange: Exchange, caller: Caller) -> Client:
    headers = exchange.headers
    if session_id := headers.get("mcp-session-id"):
        return session_ids.read(caller.member_id, session_id)
    return Client(headers.get("mcp-protocol-version", jsonrpc.OLDEST_VERSION), headers.get("user-agent"), {})


def _ends_work(caller: Caller, message: Json) -> bool:
    if "method" in message:
        return bool(message["method"] == "notifications/cancelled")
    return session_ids.is_question(caller.member_id, str(message["id"]))


def _past_a_limit(failure: Failure) -> ProtocolError:
    status = 413 if failure.code is Code.TOO_LARGE else 429
    return ProtocolError(INVALID_REQUEST, str(failure), failure.to_json(), status=status)


def _outage() -> ProtocolError:
    text = "The gateway cannot use its control database, so it cannot authenticate or audit. Try again shortly."
    return ProtocolError(INTERNAL_ERROR, text, status=503)


def _check_version(version: str | None) -> None:
    if version and (rejection := sdk.inbound.unsupported_protocol_version_rejection(version)):
        raise ProtocolError(rejection.code, rejection.message, rejection.data, status=400)


def _require_stream(channel: HttpChannel) -> None:
    if not channel.can_stream:
        raise ProtocolError(INVALID_REQUEST, "This needs the header `Accept: text/event-stream`.", status=406)
    channel.is_endless = True
