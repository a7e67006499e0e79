"""A tenant on default limits that sends the worst it can, for as long as the soak lasts."""

import asyncio
import itertools
from contextlib import suppress

from bench.client import tool
from bench.neighbours.inputs import BATCH, EXACT_NUMBERS, MEGABYTE, WIDE_STATEMENT
from bench.neighbours.sender import Sender, encoded

_AT_ONCE = 4


async def misbehave(sender: Sender) -> None:
    bodies = [EXACT_NUMBERS, BATCH, encoded(tool("query", statement=WIDE_STATEMENT))]
    requests = [
        *([sender.head(len(body)), body] for body in bodies),
        [sender.head(MEGABYTE + 1), b" " * MEGABYTE],
        [b"POST /mcp HTTP/1.1\r\n", b"x: y\r\n" * 100_000],
    ]
    for parts in itertools.cycle(requests):
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(sender.send(parts) for _ in range(_AT_ONCE))), 3)
        await asyncio.sleep(0.5)
