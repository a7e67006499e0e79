"""What the gateway adds to a call to an upstream: `python -m bench.upstreams`."""

import socket
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import cyclopts
from cyclopts.types import PositiveInt

from bench import postgres
from bench.client import HANDSHAKE, KEY, MODERN, Call, Client, tool
from bench.load import Load
from bench.process import TOOLS, Command, as_program, free_port, serving
from bench.servers.base import Site
from bench.servers.gatepost import TENANT, Gatepost

_ROOT = Path(__file__).parents[1]
_EVERYTHING = ("node", "--import", _ROOT / "tests/upstreams/loopback.mjs")


def main(*, rounds: PositiveInt = 5, seconds: PositiveInt = 2) -> None:
    """Call `echo` on one connection, directly and through the gateway in turns, and print the median latencies."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gatepost-bench-", dir="/var/tmp")))
        gatepost = Gatepost(Site(folder, stack.enter_context(postgres.start(folder)), stack, workers=1))
        sdk_port, everything_port = free_port(), free_port()
        sdk: Command = [sys.executable, "-m", "bench.servers.echo", sdk_port]
        everything: Command = [*_EVERYTHING, TOOLS / "node_modules/.bin/mcp-server-everything", "streamableHttp"]
        urls = {
            ("python-sdk", MODERN): _attach(gatepost, "python-sdk", sdk_port, sdk, {"PYTHONPATH": str(_ROOT)}),
            ("everything", HANDSHAKE): _attach(
                gatepost, "everything", everything_port, everything, {"PORT": str(everything_port)}
            ),
        }
        print("| upstream | protocol | direct, ms | through the gateway, ms | added, ms (lowest to highest round) |")
        print("|---|---|---|---|---|")
        for (name, version), url in urls.items():
            loads = (
                _echoes(url, version, "none", "echo"),
                _echoes(gatepost.url, version, gatepost.token, f"{name}_echo"),
            )
            _warm_up, *turns = [[load.run(1, seconds).median_ms for load in loads] for _ in range(rounds + 1)]
            direct, through = (median(each) for each in zip(*turns, strict=True))
            added = [slower - faster for faster, slower in turns]
            spread = f"{median(added):.2f} ({min(added):.2f} to {max(added):.2f})"
            print(f"| {name} | {version} | {direct:.2f} | {through:.2f} | {spread} |", flush=True)


def _attach(gatepost: Gatepost, name: str, port: int, command: Command, variables: Mapping[str, str]) -> str:
    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    site, url = gatepost.site, f"http://127.0.0.1:{port}/mcp"
    site.stack.enter_context(serving(command, site.folder / f"{name}.log", is_listening, variables))
    gatepost.cli("upstream", "add", TENANT, name, "--url", url, "--role", "reader")
    return url


def _echoes(url: str, version: str, token: str, name: str) -> Load:
    call = Call(token, tool(name, message=f"number {KEY}."), keys=1_000_000, contains=(f"Echo: number {KEY}.",))
    return Load(Client(url, version), [call])


if __name__ == "__main__":
    with as_program():
        cyclopts.run(main)
