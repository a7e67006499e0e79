"""Sets up the tenants, times everything, and prints one table."""

import os
import sys
import tempfile
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from cyclopts import App
from cyclopts.types import PositiveFloat

from bench import postgres
from bench.latency.calls import time_calls
from bench.latency.commands import time_commands, time_stdio
from bench.latency.sizes import SIZES
from bench.latency.timing import Timings
from bench.operated import Operated
from bench.process import as_program
from bench.servers.base import Site

app = App(name="python -m bench.latency", help_format="plaintext", version_flags=())


@app.default
def main(*, seconds: PositiveFloat = 0.4) -> None:
    """Time the other methods, stdio and the command line, one call at a time, on small and large inputs.

    Args:
        seconds: How long each call is repeated. With under 100 samples, p99 is just the slowest.
    """
    timings, load = Timings(seconds), os.getloadavg()[0]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gatepost-bench-", dir="/var/tmp")))
        server = stack.enter_context(postgres.start(folder))
        gatepost = Operated(Site(folder, server, stack, workers=1))
        tokens = gatepost.add_full_tenants(server, {size.tenant: size.contents() for size in SIZES})
        with closing(HTTPConnection("127.0.0.1", gatepost.port, timeout=60)) as connection:
            for size in SIZES:
                time_calls(connection, gatepost.url, tokens[size.tenant], size, timings)
        time_stdio(server.reader_url(), folder, timings)
        time_commands(gatepost, SIZES[-1].tenant, timings)
    print(f"{os.cpu_count()} cores, load average {load:.1f} at the start.", file=sys.stderr)
    print(timings.table())


if __name__ == "__main__":
    with as_program():
        app()
