"""An HTTP connection, with limits on what a client can make the gateway hold before anyone knows who it is."""

import asyncio
import time
from http import HTTPStatus
from typing import Any, ClassVar, cast

import orjson
from mcp_types import INVALID_REQUEST
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.aio.paced_input import PacedInput
from app.core.errors import ProtocolError
from app.transport import jsonrpc
from app.web.requests import UNCLAIMED_BYTES

MAX_HEAD_BYTES = 65_536
MAX_HEADERS = 200
MAX_NEW_CONNECTIONS = 2500
HEAD_SECONDS, REQUEST_SECONDS, REPLY_SECONDS = 10, 30, 30
# Twice the largest form. A body that was refused is read to here, so that its sender gets to see the refusal.
_MAX_REQUEST_BYTES = 13_000_000
_MAX_PIPELINED = 32
_MAX_HELD_BYTES = 16_000_000
_READ_BYTES = 16_384
_SMALL_BYTES = 4096
_FEW_LINES = 50
_SWEEP_SECONDS, _SWEEP_BYTES = 0.5, 4_000_000
_LINGER_SECONDS = 1
_TOO_MANY = "The gateway holds too many unfinished requests. Try again shortly."


def http_connection(**options: Any) -> PacedInput:
    return PacedInput(_Http(**options), _SMALL_BYTES, _READ_BYTES, has_many_lines)


def has_many_lines(data: bytes) -> bool:
    """Parsing costs by the line, be it a header, a chunk or a pipelined request, however short that is."""
    return data.count(b"\n") > _FEW_LINES


def _refusal(status: int, message: str) -> bytes:
    body = orjson.dumps(jsonrpc.failure(None, ProtocolError(INVALID_REQUEST, message)))
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body


class _Http(HttpToolsProtocol):
    _watched: ClassVar[dict["_Http", None]] = {}
    """Those that hold bytes for a client, oldest first."""
    _new: ClassVar[dict["_Http", None]] = {}
    """Those that have not yet sent a whole request, oldest first. Each costs memory, however little it sends."""
    _unswept_bytes = 0
    _next_sweep: ClassVar[asyncio.TimerHandle | None] = None

    _request_began: float | None = None
    """Set while a request is partly read."""
    _request_bytes = _head_bytes = _body_bytes = _unsent = 0
    _tail_bytes = 0
    """Read since the head or the last byte of body: a chunk's extensions, or trailers, which the parser keeps."""
    _is_in_head = _is_refused = False
    _last_sent = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._new[self] = None
        if len(self._new) > MAX_NEW_CONNECTIONS:
            oldest = next(iter(self._new))
            del self._new[oldest]
            oldest._refuse(503, _TOO_MANY)
            oldest.transport.close()
        transport.set_write_buffer_limits(_SMALL_BYTES)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watched.pop(self, None)
        self._new.pop(self, None)
        if self.cycle:
            self.cycle.body = bytearray()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        if self._request_began is None:
            # Empty lines between requests begin nothing (RFC 9112, 2.2), and do not keep an idle connection open.
            if not (data := data.lstrip(b"\r\n")):
                return
            self._begin_request()
        self._request_bytes += len(data)
        if self._is_in_head:
            self._head_bytes += len(data)
        else:
            self._tail_bytes += len(data)
        super().data_received(data)
        if self._request_began is not None or len(data) > _SMALL_BYTES or self.pipeline:
            self._check_limits(len(data))

    def on_message_begin(self) -> None:
        if self._request_began is None:  # It follows another in the same read.
            self._begin_request()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self._head_bytes > _SMALL_BYTES:  # So far it is whole reads, and the last may go on into the body.
            self._head_bytes = len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)
        if self._head_bytes > MAX_HEAD_BYTES or len(self.headers) > MAX_HEADERS or len(self.pipeline) > _MAX_PIPELINED:
            self._check_limits(0)
        self._is_in_head = False
        if not self._is_refused:
            super().on_headers_complete()
            # uvicorn adds trailers to this list, and the application must not take them for headers.
            self.headers = self.headers.copy()

    def on_body(self, body: bytes) -> None:
        self._tail_bytes = 0
        self._body_bytes += len(body)
        if not self._is_refused:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._field_bytes > MAX_HEAD_BYTES or len(self.headers) > MAX_HEADERS:
            self._check_limits(0)
        self._request_began = None
        if self._is_refused:
            return
        self._new.pop(self, None)
        super().on_message_complete()
        if self.cycle.response_complete and not self.pipeline:
            # It was answered early, and reading the rest has stopped uvicorn's idle timer.
            self._unset_keepalive_if_required()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            self.cycle.body = bytearray()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._last_sent = time.monotonic()
        self._watch(self.transport.get_write_buffer_size())

    def shutdown(self) -> None:
        """A proxy may be sending a POST on an idle connection, and cannot retry one. So serve it, then close."""
        self.retire(within=_LINGER_SECONDS)
        self.loop.call_later(_LINGER_SECONDS, super().shutdown)

    def _begin_request(self) -> None:
        self._request_began, self._is_in_head = time.monotonic(), True
        self._request_bytes = self._head_bytes = self._body_bytes = self._tail_bytes = 0

    def _check_limits(self, received: int) -> None:
        if self._field_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
            self._refuse(431, f"A request has at most {MAX_HEADERS} headers, of {MAX_HEAD_BYTES:,} bytes in all.")
        elif self._request_bytes > _MAX_REQUEST_BYTES:
            self._refuse(413, jsonrpc.too_large().message)
        elif len(self.pipeline) > _MAX_PIPELINED:
            self._refuse(429, "Too many requests are pipelined. Wait for the replies.")
        else:
            self._watch(received)

    def _watch(self, added: int) -> None:
        self._watched[self] = None
        _Http._unswept_bytes += added
        if _Http._unswept_bytes > _SWEEP_BYTES:
            self._sweep()
        elif _Http._next_sweep is None:
            _Http._next_sweep = self.loop.call_later(_SWEEP_SECONDS, self._sweep)

    @classmethod
    def _sweep(cls) -> None:
        """Ends those that are past a deadline and then, while too much is held, the oldest."""
        now, total = time.monotonic(), 0
        for connection in reversed(list(cls._watched)):
            connection._check_deadlines(now)
            total += (held := connection._held_bytes(now))
            if held > _SMALL_BYTES and total > _MAX_HELD_BYTES:
                connection._refuse(503, _TOO_MANY)
            elif connection._request_began is None and not (connection._unsent or connection._is_large):
                cls._watched.pop(connection, None)
        if cls._next_sweep:
            cls._next_sweep.cancel()
        loop = asyncio.get_running_loop()
        cls._unswept_bytes, cls._next_sweep = 0, loop.call_later(_SWEEP_SECONDS, cls._sweep) if cls._watched else None

    def _check_deadlines(self, now: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent != self._unsent:
            self._unsent, self._last_sent = unsent, now
        is_behind_another = self.pipeline or (self._is_in_head and self.cycle and not self.cycle.response_complete)
        if self._request_began and is_behind_another:  # Its time runs from when those before it are answered.
            self._request_began = now
        waited = now - self._request_began if self._request_began else 0
        if unsent and now - self._last_sent > REPLY_SECONDS:
            self.transport.abort()
        elif waited > (seconds := HEAD_SECONDS if self._is_in_head else REQUEST_SECONDS):
            self._refuse(408, f"The request was not complete after {seconds} s. Send it again.")

    @property
    def _field_bytes(self) -> int:
        return self._head_bytes + self._tail_bytes

    @property
    def _is_large(self) -> bool:
        return self._field_bytes > _SMALL_BYTES or bool(self.pipeline)

    def _held_bytes(self, now: float) -> int:
        """Not a call that is running, nor a reply that is being read."""
        # Once the application has begun to read a body, it does the counting.
        unread = len(self.cycle.body) if self.cycle and len(self.cycle.body) >= self._body_bytes else 0
        unread += sum(len(cycle.body) + _SMALL_BYTES for cycle, _ in self.pipeline)
        if self.cycle and self.cycle.more_body and not self.cycle.response_complete:
            unread += cast(int, self.cycle.scope.get(UNCLAIMED_BYTES, 0))
        is_running = self.cycle and not self.cycle.response_complete and self._request_began is None
        unsent = self._unsent if now - self._last_sent > _SWEEP_SECONDS else 0
        return unread + unsent + (0 if is_running else self._field_bytes)

    def _refuse(self, status: int, message: str) -> None:
        if self._is_refused:
            return
        self._is_refused, self.url = True, b""
        if self.headers:
            self.headers.clear()
        self._watched.pop(self, None)
        cycles = [self.cycle, *(cycle for cycle, _ in self.pipeline)] if self.cycle else []
        # With a reply under way or just sent, the client would take this for a part of it or for the next.
        is_answered = not self._is_in_head and self.cycle is not None and self.cycle.response_started
        if self.pipeline or self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            if not is_answered:
                self.transport.write(_refusal(status, message))
            # Closing with input unread resets the connection, and the client could lose the reply.
            self.flow.pause_reading()
            self.loop.call_later(_LINGER_SECONDS, self.transport.abort)
        for cycle in cycles:
            cycle.body, cycle.disconnected = bytearray(), True
            cycle.message_event.set()
        self.pipeline.clear()
        self.loop.call_soon(setattr, self, "parser", None)
