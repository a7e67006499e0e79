"""The benchmark's command line."""

import os
import platform
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal, get_args

from cyclopts import App, Parameter
from cyclopts.types import PositiveInt

from bench import postgres
from bench.client import HANDSHAKE, MODERN
from bench.measure import Contender, Pace, measure
from bench.process import BenchError, as_program
from bench.report import report
from bench.servers.base import Server, Site
from bench.servers.dbhub import DBHub
from bench.servers.gatepost import Gatepost
from bench.servers.toolbox import Toolbox
from bench.workloads import DEFAULT, WORKLOADS

Name = Literal["gatepost-2025", "gatepost-2026", "toolbox", "dbhub"]
_CONTENDERS: dict[Name, tuple[type[Server], str]] = {
    "gatepost-2025": (Gatepost, HANDSHAKE),
    "gatepost-2026": (Gatepost, MODERN),
    "toolbox": (Toolbox, HANDSHAKE),
    "dbhub": (DBHub, HANDSHAKE),
}

app = App(name="scripts/bench", help_format="plaintext", version_flags=())


@app.default
def main(
    *workloads: Annotated[str, Parameter(help=f"Any of {', '.join(WORKLOADS)}. Default: {', '.join(DEFAULT)}.")],
    servers: Annotated[tuple[Name, ...], Parameter(consume_multiple=True, negative=())] = get_args(Name),
    rounds: PositiveInt = 5,
    seconds: PositiveInt = 5,
    connections: PositiveInt = 16,
    workers: PositiveInt = 1,
) -> None:
    """Measure Gatepost beside its peers, checking every answer.

    Args:
        servers: Which to run. Gatepost appears once for each protocol era.
        rounds: How many turns each server gets on each workload.
        seconds: The length of a turn.
        connections: How many calls are in flight at once.
        workers: Gatepost's processes.
    """
    if unknown := [name for name in workloads if name not in WORKLOADS]:
        raise BenchError(f"There is no workload {unknown[0]!r}. Choose from {', '.join(WORKLOADS)}.")
    chosen = {name: _CONTENDERS[name] for name in servers}
    with ExitStack() as stack:
        # Not /tmp, which may be in memory, where a commit would cost nothing.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gatepost-bench-", dir="/var/tmp")))
        site = Site(folder, stack.enter_context(postgres.start(folder)), stack, workers)
        running = {kind: kind(site) for kind in dict.fromkeys(kind for kind, _ in chosen.values())}
        for kind, server in running.items():
            print(f"{kind.__name__} is process {server.usage.pid}, at {server.url}", file=sys.stderr)
        print(
            f"{os.cpu_count()} cores ({platform.machine()}), load average {os.getloadavg()[0]:.1f} at the start, "
            f"Python {platform.python_version()}, PostgreSQL {site.postgres.sql('postgres', 'show server_version')}.\n"
            f"Rounds: {rounds} of {seconds} s. Connections: {connections}. Gatepost's workers: {workers}.\n",
            flush=True,
        )
        contenders: dict[str, Contender] = {name: Contender(running[kind], era) for name, (kind, era) in chosen.items()}
        pace = Pace(rounds, seconds, connections)
        results = {name: measure(WORKLOADS[name], contenders, pace) for name in dict.fromkeys(workloads or DEFAULT)}
    ours = [name for name, (kind, _) in chosen.items() if kind is Gatepost]
    print(report(results, ours, [name for name in chosen if name not in ours]))


if __name__ == "__main__":
    with as_program():
        app()
