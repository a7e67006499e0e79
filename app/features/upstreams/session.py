"""One caller's conversation with an upstream, in either protocol era."""

import asyncio
import re
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, Protocol

import httpx2
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    PROTOCOL_VERSION_META_KEY,
)
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from app.aio.background import detach
from app.core.call import Question
from app.core.codec import Json
from app.core.errors import ControlUnavailable, Failure, ProtocolError
from app.features.upstreams.link import NOTHING_SENT, Link, finish

_CLIENT_INFO = {"name": "gatepost", "version": "1"}
_HANDSHAKE_SECONDS = 10
_MAX_TASKS = 20
_NO_SESSION = re.compile(r"no valid session|session not found|(invalid|unknown|missing) session id", re.IGNORECASE)


class Listener(Protocol):
    """Whoever a request is made for."""

    async def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, question: Question) -> Json | None: ...


class _SessionGone(Exception):
    """The upstream refused the request outright, so it is safe to send again."""


def read_question(request: Any) -> Question:
    match request:
        case {"method": str(method), "params": dict(params)} if isinstance(params.get("mode", ""), str):
            return Question(method, params)
        case {"method": "roots/list" | "ping" as method}:
            return Question(method, {})
    return Question("", {})  # No client can be asked this.


class Session:
    def __init__(
        self, link: Link, version: str, actor: str | None, capabilities: Json, on_change: Callable[[], object] = tuple
    ) -> None:
        self.link = link
        self.version = version
        self.is_modern = version not in HANDSHAKE_PROTOCOL_VERSIONS
        self.last_used = time.monotonic()
        self.listeners: dict[int, Listener | None] = {}
        self._actor = actor
        self._capabilities = capabilities
        self._on_change = on_change
        self._ids = count(1)
        self._headers = {"mcp-protocol-version": version}
        self._greeting: Json | None = None
        self._opening = asyncio.Lock()
        self._side_stream: asyncio.Task[None] | None = None
        self._has_side_stream = True
        self._tasks: dict[asyncio.Task[None], Listener | None] = {}

    async def request(
        self, method: str, params: Json, listener: Listener | None = None, headers: Mapping[str, str] = {}
    ) -> Json:
        request_id = next(self._ids)
        if "progressToken" in params.get("_meta", ()):
            params = params | {"_meta": params["_meta"] | {"progressToken": request_id}}
        self.listeners[request_id] = listener
        try:
            if self.is_modern:
                return await self._request_without_session(request_id, method, params, headers)
            return await self._request_in_session(request_id, method, params)
        finally:
            del self.listeners[request_id]
            self.last_used = time.monotonic()
            for task in [task for task, owner in self._tasks.items() if owner is listener]:
                task.cancel()

    async def greeting(self) -> Json:
        """The handshake's result. It is made once."""
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS), self._opening:
                if self._greeting is None:
                    self._greeting = await self._shake_hands()
                return self._greeting
        except TimeoutError:
            raise self.link.unavailable(f"opened no session within {_HANDSHAKE_SECONDS} s", NOTHING_SENT) from None

    async def close(self) -> None:
        self._stop_side_stream()
        if "mcp-session-id" in self._headers:
            await self.link.tell("DELETE", self._actor, self._headers)

    async def _shake_hands(self) -> Json:
        self._stop_side_stream()
        self._headers = {}
        hello = {"protocolVersion": self.version, "capabilities": self._capabilities, "clientInfo": _CLIENT_INFO}
        greeting = await self._exchange(0, "initialize", hello, {})
        if greeting.get("protocolVersion") not in HANDSHAKE_PROTOCOL_VERSIONS:
            raise self.link.unavailable("speaks no protocol version that the gateway knows", "Upgrade it.")
        self.version = self._headers["mcp-protocol-version"] = greeting["protocolVersion"]
        await self._tell({"method": "notifications/initialized"})
        return greeting

    async def _request_without_session(
        self, request_id: int, method: str, params: Json, headers: Mapping[str, str]
    ) -> Json:
        envelope = {
            PROTOCOL_VERSION_META_KEY: self.version,
            CLIENT_CAPABILITIES_META_KEY: self._capabilities,
            CLIENT_INFO_META_KEY: _CLIENT_INFO,
        }
        routing = {**self._headers, **headers, "mcp-method": method}
        if method in NAME_BEARING_METHODS:
            routing["mcp-name"] = encode_header_value(params[NAME_BEARING_METHODS[method]])
        return await self._exchange(request_id, method, params | {"_meta": params.get("_meta", {}) | envelope}, routing)

    async def _request_in_session(self, request_id: int, method: str, params: Json) -> Json:
        for _ in range(2):
            greeting = await self.greeting()
            if self._actor and (self._capabilities or "_meta" in params):
                await self._open_side_stream()
            try:
                return await self._exchange(request_id, method, params, self._headers)
            except _SessionGone:
                if self._greeting is greeting:
                    self._greeting = None
            except (asyncio.CancelledError, Failure):
                # Closing the connection does not stop a call in this era.
                detach(self._tell({"method": "notifications/cancelled", "params": {"requestId": request_id}}))
                raise
        raise self.link.unavailable("keeps forgetting its session", "Route each of its sessions to one process.")

    async def _exchange(self, request_id: int, method: str, params: Json, headers: Mapping[str, str]) -> Json:
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        response = await self.link.send("POST", self._actor, headers, request)
        session_id = response.headers.get("mcp-session-id")
        if method == "initialize" and session_id and session_id.isascii():
            self._headers["mcp-session-id"] = session_id
        messages, timeout, reply = self.link.messages(response), 0, {}
        try:
            async for message in messages:
                if "method" in message:
                    await self._hear(message, self.listeners.get(request_id))
                elif message.get("id") == request_id or not response.is_success:
                    reply, timeout = message, 1
                    break
        finally:
            detach(finish(response, messages, timeout))
        if "mcp-session-id" in headers and _is_session_gone(response.status_code, reply, request_id):
            raise _SessionGone
        return self._result(response, reply, request_id)

    def _result(self, response: httpx2.Response, reply: Json, request_id: int) -> Json:
        status = response.status_code
        if status in {401, 403}:
            raise self.link.unavailable(f"refused the gateway (HTTP {status})", "Ask an operator to check its headers.")
        if response.is_redirect:
            raise self.link.unavailable(f"redirects (HTTP {status})", "Ask an operator to attach its final URL.")
        match reply:
            case {"result": dict(result)} if response.is_success:
                return result
            # The 2026 protocol sends some errors with 400 or 404.
            case {"error": {"code": int(code), "message": str(text)} as error} if reply.get("id") == request_id:
                raise ProtocolError(code, self.link.without_credentials(text)[:2000], error.get("data"))
        raise self.link.unavailable("ended its answer early" if response.is_success else f"answered with HTTP {status}")

    async def _hear(self, message: Json, listener: Listener | None) -> None:
        method, params = str(message["method"]), message.get("params")
        if "id" in message:
            if len(self._tasks) < _MAX_TASKS:
                self._start_task(self._answer(message["id"], read_question(message), listener), listener)
        elif method.endswith("/list_changed"):
            self._on_change()
        elif listener and isinstance(params, dict):
            with suppress(Failure):  # A notice is not worth the call.
                await listener.notify(method, params)

    def _start_task(self, work: Coroutine[Any, Any, None], listener: Listener | None) -> asyncio.Task[None]:
        """It ends with the listener's request, after which nothing may be sent to that client."""
        task = asyncio.create_task(work)
        self._tasks[task] = listener
        task.add_done_callback(self._tasks.pop)
        return task

    async def _answer(self, question_id: object, question: Question, listener: Listener | None) -> None:
        reply: Json = {"error": {"code": METHOD_NOT_FOUND, "message": "The client cannot answer this."}}
        with suppress(Failure, ControlUnavailable):
            if question.method == "ping":
                reply = {"result": {}}
            elif listener and (answer := await listener.ask(question)) is not None:
                reply = {"result": answer}
        await self._tell({"id": question_id, **reply})

    async def _open_side_stream(self) -> None:
        """Many servers ask and report on the GET stream rather than on the request's own."""
        async with self._opening:
            is_closed = self._side_stream is None or self._side_stream.done()
            if "mcp-session-id" in self._headers and self._has_side_stream and is_closed:
                is_open = asyncio.Event()
                self._side_stream = asyncio.create_task(self._follow_side_stream(is_open))
                with suppress(TimeoutError):
                    await asyncio.wait_for(is_open.wait(), 0.25)

    async def _follow_side_stream(self, is_open: asyncio.Event) -> None:
        with suppress(Failure, ControlUnavailable):
            response = await self.link.send("GET", self._actor, self._headers)
            self._has_side_stream = response.is_success or response.is_server_error
            is_open.set()
            messages = self.link.messages(response)
            try:
                async for message in messages:
                    if "method" in message:
                        listener = self._listener_for(message)
                        await asyncio.wait([self._start_task(self._hear(message, listener), listener)])
            finally:
                await finish(response, messages, 0)

    def _listener_for(self, message: Json) -> Listener | None:
        """Only progress names its request. Anything else goes to this caller's latest one."""
        match message:
            case {"params": {"progressToken": int(request_id)}}:
                return self.listeners.get(request_id)
        return next(reversed(self.listeners.values()), None)

    def _stop_side_stream(self) -> None:
        if self._side_stream:
            self._side_stream.cancel()
        self._side_stream, self._has_side_stream = None, True

    async def _tell(self, message: Json) -> None:
        await self.link.tell("POST", self._actor, self._headers, {"jsonrpc": "2.0", **message})


def _is_session_gone(status: int, reply: Json, request_id: int) -> bool:
    """An error of the call's own can come with the same statuses, and that call may have acted."""
    match reply:
        case {"error": {"code": code, "message": str(text)}} if code != INVALID_PARAMS and _NO_SESSION.search(text):
            # The specification says 404. Servers made from the TypeScript SDK's examples say 400.
            return status in {400, 404}
    return status == 404 and reply.get("id") != request_id
