"""A child process that is read with bounded memory, and that leaves nothing running behind it."""

import asyncio
import os
import secrets
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

MAX_LINE_BYTES = 32_000_000
_STDERR_BYTES = 8000
_CHUNK_BYTES = 256 * 1024
_POLL_SECONDS = 0.02
_MARKER = "GATEPOST_CURSOR_RUN"


class Launch(NamedTuple):
    command: Sequence[str]
    environment: Mapping[str, str]
    folder: Path
    descriptors: Sequence[int] = ()


class Child:
    def __init__(self, process: asyncio.subprocess.Process, marker: str) -> None:
        self._process = process
        self._marker = f"{_MARKER}={marker}".encode()
        self._stderr = b""

    @classmethod
    @asynccontextmanager
    async def running(cls, launch: Launch, stdin: str, grace: Callable[[], float]) -> AsyncIterator[Self]:
        marker, pipe = secrets.token_hex(12), asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *launch.command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env={**launch.environment, _MARKER: marker},
            cwd=launch.folder,
            pass_fds=launch.descriptors,
            start_new_session=True,
        )
        child = cls(process, marker)
        assert process.stdin
        process.stdin.write(stdin.encode())
        process.stdin.close()
        collector = asyncio.create_task(child._collect_stderr())
        try:
            yield child
        finally:
            ending = asyncio.create_task(child._end(grace, collector))
            while not ending.done():
                with suppress(asyncio.CancelledError):  # Nothing may cut the clean-up short.
                    await asyncio.shield(ending)

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    async def lines(self) -> AsyncIterator[bytes]:
        """A line that is too long is cut, and so reads as noise."""
        line = bytearray()
        while chunk := await self._read():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line += end
                yield bytes(line)
                line.clear()
            line += rest[: MAX_LINE_BYTES - len(line)]
        yield bytes(line)

    async def linger(self, seconds: float) -> None:
        """Give it time to exit by itself."""
        await _until(lambda: self.exit_code is not None, lambda: seconds)

    async def _read(self) -> bytes:
        """A process that it started may hold the pipe open after it has gone."""
        assert self._process.stdout
        while True:
            had_exited = self.exit_code is not None
            with suppress(TimeoutError):
                async with asyncio.timeout(0.25):
                    return await self._process.stdout.read(_CHUNK_BYTES)
            if had_exited:
                return b""

    async def _collect_stderr(self) -> None:
        assert self._process.stderr
        while chunk := await self._process.stderr.read(_CHUNK_BYTES):
            self._stderr = (self._stderr + chunk)[-_STDERR_BYTES:]

    async def _end(self, grace: Callable[[], float], collector: asyncio.Task[None]) -> None:
        draining = asyncio.create_task(self._discard_output())
        if sys.platform == "win32":
            with suppress(ProcessLookupError):
                self._process.kill()
        elif self._signal(signal.SIGTERM):
            await _until(lambda: not self._signal(0), grace)
            await _until(lambda: not self._signal(signal.SIGKILL), lambda: 1)
        for task in (await asyncio.wait([collector, draining], timeout=1))[1]:
            task.cancel()

    async def _discard_output(self) -> None:
        while await self._read():
            pass

    def _signal(self, number: int) -> bool:
        """Signals its process group, and on Linux whatever has left the group. Returns whether any is there."""
        is_there = False
        for target in (-self._process.pid, *self._strays()):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)
                is_there = True
        return is_there

    def _strays(self) -> list[int]:
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                pid = int(entry.name)
                if os.getpgid(pid) != self._process.pid and self._marker in (entry / "environ").read_bytes():
                    found.append(pid)
        return found


async def _until(is_met: Callable[[], bool], seconds: Callable[[], float]) -> None:
    started = time.monotonic()
    while not is_met() and time.monotonic() - started < seconds():  # noqa: ASYNC110 - A process group has no event.
        await asyncio.sleep(_POLL_SECONDS)
