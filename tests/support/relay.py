"""A proxy in front of PostgreSQL that a test can steer."""

import asyncio
from contextlib import contextmanager, suppress
from dataclasses import replace

from tests.support.tools import run


@contextmanager
def relayed(login, upstream=lambda data: data, downstream=lambda data: data, delay=lambda: 0):
    """The login by way of a proxy. Each function gives what to pass on for a chunk, or None to cut the connection.

    `delay` gives the seconds for which to hold back each chunk from the server.
    """
    pumps = set()

    async def pump(reader, writer, change, delay=lambda: 0):
        try:
            with suppress(ConnectionError):
                while (data := await reader.read(65536)) and (data := change(data)) is not None:
                    await asyncio.sleep(delay())
                    writer.write(data)
        finally:
            writer.close()

    async def accept(client_in, client_out):
        server_in, server_out = await asyncio.open_connection("127.0.0.1", login.port)
        pumps.add(asyncio.create_task(pump(client_in, server_out, upstream)))
        pumps.add(asyncio.create_task(pump(server_in, client_out, downstream, delay)))

    async def stop():
        server.close()
        for task in pumps:
            task.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)

    server = run(asyncio.start_server(accept, "127.0.0.1", 0))
    try:
        yield replace(login, port=server.sockets[0].getsockname()[1])
    finally:
        run(stop())
