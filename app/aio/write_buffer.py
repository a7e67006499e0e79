"""Writes that wait until the event loop has run everything else that is ready."""

import asyncio
from collections.abc import Callable


class WriteBuffer:
    """Each write is a system call, and wakes a reader that may take this core and its cache.

    Deferring them joins neighbouring writes into one, and lets a burst of requests go through Python back to back.
    """

    def __init__(self, send: Callable[[bytes], object]) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._pending: list[bytes] = []

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._loop.call_soon(self.flush)
        self._pending.append(data)

    def flush(self) -> None:
        if pending := self._pending:
            self._pending = []
            self._send(b"".join(pending))


class DeferringTransport(WriteBuffer):
    """An asyncio transport, as far as a protocol uses one."""

    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__(self._send_if_open)
        self._transport = transport
        self.is_closing = transport.is_closing

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)

    def _send_if_open(self, data: bytes) -> None:
        if not self.is_closing():
            self._transport.write(data)
