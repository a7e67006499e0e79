"""What is timed as a process: stdio and the command line."""

import subprocess
from pathlib import Path

from app.core.codec import dumps
from app.transport import jsonrpc
from bench.client import HANDSHAKE, Request, tool
from bench.latency.timing import Timings
from bench.operated import COMMAND, Operated
from bench.process import BenchError

_LISTINGS = ("tenant", "db", "member", "group", "token", "pack", "upstream", "approval")
_OTHERS = ("serve", "stdio", "cursor", "connect", "task", "receipt", "audit", "keys", "doctor", "demo", "migrate")
_RUNS = 3


def time_stdio(url: str, folder: Path, timings: Timings) -> None:
    hello = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    variables = {"DATABASE_URL": url, "PYTHONPATH": str(Path(__file__).parents[2])}
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    for _ in range(_RUNS):
        with subprocess.Popen(
            [*COMMAND, "stdio"], env=variables, cwd=folder, stdin=pipe, stdout=pipe, stderr=nowhere, text=True
        ) as server:
            with timings.of("stdio start-up", "until initialize is answered"):
                _ask(server, Request("initialize", hello), "serverInfo")
            for rows in (1, 1000):
                request = tool("query", statement=f"select id, reference from orders limit {rows}", max_rows=rows)
                for _ in timings.turns():
                    with timings.of("stdio query", f"{rows:,} rows"):
                        _ask(server, request, rf"\"row_count\":{rows},")


def time_commands(gatepost: Operated, tenant: str, timings: Timings) -> None:
    for name in (*_LISTINGS, *_OTHERS):
        with timings.of("`gatepost COMMAND --help`", "each command once"):
            gatepost.cli(name, "--help")
    listings = (*(f"{noun} list" for noun in _LISTINGS), f"task list {tenant}", "audit", "audit --limit 1000")
    for command in ("--help", *listings):
        for _ in range(_RUNS):
            with timings.of(f"`gatepost {command}`"):
                gatepost.cli(*command.split())


def _ask(server: subprocess.Popen[str], request: Request, expected: str) -> None:
    assert server.stdin and server.stdout
    print(dumps(jsonrpc.request(*request, request_id="1")), file=server.stdin, flush=True)
    if expected not in (answer := server.stdout.readline()):
        raise BenchError(f"`gatepost stdio` answered {request.method} with: {answer[:500]!r}")
