"""A client that sends whatever it likes, and keeps count of what it is told."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import orjson

from bench.client import Request

_CODE = re.compile(rb'"error\\?":\\?"(\w+)')
_LENGTH = re.compile(rb"content-length: (\d+)")
_ANSWER_SECONDS = 90

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def encoded(*requests: Request) -> bytes:
    """Several make a batch."""
    messages = [{"jsonrpc": "2.0", "id": at, "method": each[0], "params": each[1]} for at, each in enumerate(requests)]
    return orjson.dumps(messages if len(messages) > 1 else messages[0])


@dataclass
class Sender:
    port: int
    token: str
    answers: Counter[str] = field(default_factory=Counter)
    """By the error's code, or else `ok`, the HTTP status, `closed` or `silence`."""
    address: str | None = None
    """The loopback address that it connects from."""

    def head(self, length: int) -> bytes:
        lines = f"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {self.token}\r\n"
        return f"{lines}content-length: {length}\r\n\r\n".encode()

    async def post(self, body: bytes) -> bytes:
        return await self.send([self.head(len(body)), body])

    async def keep_sending(self, parts: Sequence[bytes], connections: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds

        async def one() -> None:
            while time.monotonic() < deadline:
                await self.send(parts)

        await asyncio.gather(*(one() for _ in range(connections)))

    async def keep_posting(self, body: bytes, connections: int, seconds: float) -> None:
        await self.keep_sending([self.head(len(body)), body], connections, seconds)

    async def send(self, parts: Sequence[bytes]) -> bytes:
        """Writes until the gateway answers, on a connection of its own."""
        async with self.connection() as (reader, writer):
            writing = asyncio.create_task(write(writer, parts))
            body = await self._answer(reader)
            writing.cancel()
        return body

    async def insist(self, parts: Sequence[bytes], pause: float) -> None:
        """Writes every part and pauses after it, whatever the gateway answers."""
        async with self.connection() as (reader, writer):
            answer = asyncio.create_task(self._answer(reader))
            for part in parts:
                await write(writer, [part])
                await asyncio.sleep(pause)
            await answer

    async def _answer(self, reader: asyncio.StreamReader) -> bytes:
        body = b""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                head = await reader.readuntil(b"\r\n\r\n")
                length = _LENGTH.search(head)
                body = await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n"))
            status, code = head[9:12].decode(), _CODE.search(body[:2000])
            answer = code[1].decode() if code else "ok" if status == "200" else status
        except TimeoutError:
            answer = "silence"
        except (OSError, EOFError):
            answer = "closed"
        self.answers[answer] += 1
        return body

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Streams]:
        source = (self.address, 0) if self.address else None
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=100_000_000, local_addr=source)
        try:
            yield reader, writer
        finally:
            writer.transport.abort()


async def write(writer: asyncio.StreamWriter, parts: Sequence[bytes]) -> None:
    with suppress(OSError):
        for part in parts:
            for at in range(0, len(part), 65_536):
                if writer.is_closing():
                    return
                writer.write(part[at : at + 65_536])
                await writer.drain()
