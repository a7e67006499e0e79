"""One caller's conversation with an upstream, in either protocol era."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Protocol

import httpx2
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, METHOD_NOT_FOUND, PROTOCOL_VERSION_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from app.core.background import detach
from app.core.call import Question
from app.core.codec import Json
from app.core.errors import Failure, ProtocolError
from app.upstreams.link import Link, finish

_CLIENT_INFO = {"name": "gatepost", "version": "1"}
_MAX_OPEN_QUESTIONS = 10


class Listener(Protocol):
    """Whoever a request is made for."""

    async def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, question: Question) -> Json | None: ...


class _SessionGone(Exception):
    """The upstream refused the request outright, so it is safe to send again."""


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
        self._questions: dict[asyncio.Task[None], Listener | None] = {}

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
            for task in [task for task, asked in self._questions.items() if asked is listener]:
                task.cancel()

    async def greeting(self) -> Json:
        """The handshake's result. It is made once."""
        async with self._opening:
            if self._greeting is None:
                self._stop_side_stream()
                self._headers = {}
                hello = {
                    "protocolVersion": self.version,
                    "capabilities": self._capabilities,
                    "clientInfo": _CLIENT_INFO,
                }
                greeting = await self._exchange(0, "initialize", hello, {})
                if greeting.get("protocolVersion") not in HANDSHAKE_PROTOCOL_VERSIONS:
                    raise self.link.unavailable("speaks no protocol version that the gateway knows", "Upgrade it.")
                self.version = self._headers["mcp-protocol-version"] = greeting["protocolVersion"]
                await self._tell({"method": "notifications/initialized"})
                self._greeting = greeting
            return self._greeting

    async def close(self) -> None:
        self._stop_side_stream()
        if "mcp-session-id" in self._headers:
            await self.link.tell("DELETE", self._actor, self._headers)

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
            except asyncio.CancelledError:
                detach(self._tell({"method": "notifications/cancelled", "params": {"requestId": request_id}}))
                raise
        raise self.link.unavailable("keeps forgetting its session", "Route each of its sessions to one process.")

    async def _exchange(self, request_id: int, method: str, params: Json, headers: Mapping[str, str]) -> Json:
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        response = await self.link.send("POST", self._actor, headers, request)
        if (
            method == "initialize"
            and (session_id := response.headers.get("mcp-session-id", "")).isascii()
            and session_id
        ):
            self._headers["mcp-session-id"] = session_id
        messages, patience, reply = self.link.messages(response), 0, {}
        try:
            async for message in messages:
                if "method" in message:
                    await self._hear(message, self.listeners.get(request_id))
                elif message.get("id") == request_id or not response.is_success:
                    reply, patience = message, 1
                    break
        finally:
            detach(finish(response, messages, patience))
        return self._result(response, reply, has_session="mcp-session-id" in headers)

    def _result(self, response: httpx2.Response, reply: Json, *, has_session: bool) -> Json:
        status = response.status_code
        # The specification says 404. Servers made from the TypeScript SDK's examples say 400.
        if has_session and (status == 404 or (status == 400 and "session" in str(reply).lower())):
            raise _SessionGone
        match reply:
            case {"result": dict(result)} if response.is_success:
                return result
            case {"error": {"code": int(code), "message": str(text)}} if response.is_success:
                raise ProtocolError(code, f"{self.link.upstream.name}: {text[:2000]}")
        if status in {401, 403}:
            raise self.link.unavailable(f"refused the gateway (HTTP {status})", "Ask an operator to check its headers.")
        raise self.link.unavailable("ended its answer early" if response.is_success else f"answered with HTTP {status}")

    async def _hear(self, message: Json, listener: Listener | None) -> None:
        method, params = str(message["method"]), message.get("params")
        params = params if isinstance(params, dict) else {}
        if "id" in message:
            if len(self._questions) < _MAX_OPEN_QUESTIONS:
                task = asyncio.create_task(self._answer(message["id"], Question(method, params), listener))
                self._questions[task] = listener
                task.add_done_callback(self._questions.pop)
        elif method.endswith("/list_changed"):
            self._on_change()
        elif listener:
            await listener.notify(method, params)

    async def _answer(self, question_id: object, question: Question, listener: Listener | None) -> None:
        answer = {} if question.method == "ping" else listener and await listener.ask(question)
        refusal = {"code": METHOD_NOT_FOUND, "message": "The client cannot answer this."}
        await self._tell({"id": question_id, **({"error": refusal} if answer is None else {"result": answer})})

    async def _open_side_stream(self) -> None:
        """Many servers ask and report on the GET stream rather than on the request's own."""
        async with self._opening:
            if "mcp-session-id" in self._headers and self._side_stream is None:
                is_open = asyncio.Event()
                self._side_stream = asyncio.create_task(self._follow_side_stream(is_open))
                with suppress(TimeoutError):
                    await asyncio.wait_for(is_open.wait(), 0.25)

    async def _follow_side_stream(self, is_open: asyncio.Event) -> None:
        with suppress(Failure):
            response = await self.link.send("GET", self._actor, self._headers)
            is_open.set()
            messages = self.link.messages(response)
            try:
                async for message in messages:
                    match message:
                        case {"method": _, "params": {"progressToken": int(request_id)}}:
                            await self._hear(message, self.listeners.get(request_id))
                        case {"method": _}:
                            await self._hear(message, next(reversed(self.listeners.values()), None))
            finally:
                await finish(response, messages, 0)
            if not response.is_success:
                return
        self._side_stream = None

    def _stop_side_stream(self) -> None:
        if self._side_stream:
            self._side_stream.cancel()
        self._side_stream = None

    async def _tell(self, message: Json) -> None:
        await self.link.tell("POST", self._actor, self._headers, {"jsonrpc": "2.0", **message})
