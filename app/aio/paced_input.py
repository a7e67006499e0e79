"""Reading from sockets so that those with much to say cannot crowd out those with little."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import cast

from app.aio.write_buffer import DeferringTransport

# How many waiting reads are handled in one turn of the event loop, and after how long no more are begun.
_READS_A_TURN, _TURN_SECONDS = 4, 0.001
# Each that waits holds what it read, so behind this many it reads little.
_LONG_QUEUE = 100

_buffer = memoryview(bytearray(65_536))
_waiting: deque["PacedInput"] = deque()


class PacedTransport(DeferringTransport):
    """Reading stops while its protocol has paused it, and while a read waits for its turn."""

    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__(transport)
        self._reasons_to_stop: set[str] = set()

    def pause_reading(self, reason: str = "protocol") -> None:
        if not self._reasons_to_stop and not self.is_closing():
            self._transport.pause_reading()
        self._reasons_to_stop.add(reason)

    def resume_reading(self, reason: str = "protocol") -> None:
        if self._reasons_to_stop == {reason} and not self.is_closing():
            self._transport.resume_reading()
        self._reasons_to_stop.discard(reason)


class PacedInput(asyncio.BufferedProtocol):
    """A read that fills the buffer, or is costly to handle, waits its turn. Meanwhile the rest stays in the kernel."""

    def __init__(
        self,
        protocol: asyncio.Protocol,
        first_read_bytes: int,
        later_read_bytes: int,
        is_costly: Callable[[bytes], bool] = lambda _: False,
    ) -> None:
        self._protocol = protocol
        self._is_costly = is_costly
        self._sizes = first_read_bytes, later_read_bytes
        self._size = first_read_bytes
        self._was_full = False
        self._unhandled = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = PacedTransport(cast(asyncio.Transport, transport))
        self._protocol.connection_made(cast(asyncio.Transport, self._transport))

    def get_buffer(self, sizehint: int) -> memoryview:
        self._size = self._sizes[self._was_full and len(_waiting) < _LONG_QUEUE]
        return _buffer[: self._size]

    def buffer_updated(self, nbytes: int) -> None:
        data = _buffer[:nbytes].tobytes()
        self._was_full = nbytes == self._size
        if self._unhandled:  # TLS hands over what it has decrypted, paused or not.
            self._unhandled += data
        elif self._was_full or self._is_costly(data):
            self._unhandled = data
            self._transport.pause_reading("turn")
            if not _waiting:
                asyncio.get_running_loop().call_soon(_give_turns)
            _waiting.append(self)
        else:
            self._protocol.data_received(data)

    def take_turn(self) -> None:
        if data := self._unhandled:
            self._unhandled = b""
            self._transport.resume_reading("turn")
            try:
                self._protocol.data_received(data)
            except Exception:
                self._transport.close()  # As the event loop would have.
                raise

    def eof_received(self) -> bool | None:
        self.take_turn()
        return self._protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unhandled = b""
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()


def _give_turns() -> None:
    deadline = time.monotonic() + _TURN_SECONDS
    try:
        for _ in range(min(len(_waiting), _READS_A_TURN)):
            _waiting.popleft().take_turn()
            if time.monotonic() > deadline:
                break
    finally:
        if _waiting:
            asyncio.get_running_loop().call_soon(_give_turns)
