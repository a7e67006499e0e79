"""Which reads wait their turn."""

import asyncio
from unittest.mock import Mock

import pytest

from app.aio.paced_input import PacedInput
from app.server.http_connection import has_many_lines

USUAL = b"POST /mcp HTTP/1.1\r\n" + b"a: b\r\n" * 20 + b"\r\n" + b"x" * 3000


@pytest.mark.parametrize(
    "costly", [b"x" * 4096, b"1\r\nx\r\n" * 100, b"a: b\r\n" * 100], ids=["full", "tiny chunks", "tiny headers"]
)
def test_a_usual_read_goes_ahead_of_costly_ones(costly):
    handled = []

    async def read_in_one_turn(reads):
        for data in reads:
            paced = PacedInput(Mock(data_received=handled.append), 4096, 4096, has_many_lines)
            paced.connection_made(Mock())
            paced.get_buffer(-1)[: len(data)] = data
            paced.buffer_updated(len(data))
        for _ in reads:
            await asyncio.sleep(0)

    asyncio.run(read_in_one_turn([*[costly] * 20, USUAL]))
    assert handled == [USUAL, *[costly] * 20]
