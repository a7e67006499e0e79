"""Idle notice streams, on bare sockets because an HTTP client's pool is slow with thousands."""

import asyncio
import random
from contextlib import closing, suppress
from typing import NoReturn

from bench.client import MODERN, Call, Client, Request
from bench.soak.ledger import Ledger

_LISTEN = Request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
_LONGEST_SECONDS = 180
_RECONNECT_SECONDS = 3


async def listen(tenant: str, token: str, client: Client, port: int, ledger: Ledger) -> NoReturn:
    """Reconnects when it is dropped. It also hangs up by itself now and then, so that a leak would add up."""
    headers, body = client.encode(Call(token, _LISTEN))
    method, body = ("POST", body) if client.version == MODERN else ("GET", "")
    headers |= {"host": f"127.0.0.1:{port}", "content-length": str(len(body)), "connection": "close"}
    lines = [f"{method} /mcp HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", body]
    while True:
        await asyncio.sleep(random.uniform(0, _RECONNECT_SECONDS))
        with suppress(OSError, asyncio.IncompleteReadError):
            async with asyncio.timeout(random.uniform(0, _LONGEST_SECONDS)):
                await _hold(tenant, port, "\r\n".join(lines).encode(), ledger)


async def _hold(tenant: str, port: int, request: bytes, ledger: Ledger) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(request)
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        if "text/event-stream" not in head:
            if not head.startswith("HTTP/1.1 503"):
                ledger.wrong.append(f"A stream was refused: {head[:12]} {(await reader.read()).decode()[:300]}")
            return
        ledger.opened_streams += 1
        ledger.open_streams += 1
        try:
            async for line in reader:
                ledger.check_markers(tenant, line.decode())
        finally:
            ledger.open_streams -= 1
