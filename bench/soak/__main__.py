"""Runs the load and the restarts, then prints the verdict."""

import asyncio
import itertools
import resource
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, Parameter, validators
from cyclopts.types import PositiveInt

from bench.client import HANDSHAKE, MODERN, Call, Client, tool
from bench.neighbours.sender import Sender
from bench.process import BenchError, as_program
from bench.soak import verdict
from bench.soak.agent import Agent
from bench.soak.ledger import Ledger
from bench.soak.noisy import misbehave
from bench.soak.stage import Stage
from bench.soak.streams import listen

_STREAMS = 2000
_LONGEST_CALM_SECONDS = 45

app = App(name="python -m bench.soak", help_format="plaintext", version_flags=())


@app.default
def main(
    *, minutes: Annotated[float, Parameter(validator=validators.Number(gte=1))] = 20, rate: PositiveInt = 300
) -> None:
    """Load two replicas from 50 tenants and a badly behaved one while servers restart, and check every answer.

    Args:
        minutes: How long the load lasts. Setting up and waiting for idle connections to close add about one more.
        rate: Calls a second to aim for.
    """
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 2 * _STREAMS), most_files))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gatepost-soak-", dir="/var/tmp")))
        stage, ledger = Stage(folder, stack), Ledger()
        checks = asyncio.run(_soak(stage, ledger, minutes * 60, rate))
        checks += [verdict.audit(stage, ledger), verdict.writes(stage, ledger)]
        checks += [verdict.connections(stage), verdict.logs(stage)]
    print("| requirement | met | measured |\n|---|---|---|")
    for check in checks:
        print(
            f"| {check.requirement} | {f'NO ({len(check.faults):,})' if check.faults else 'yes'} | {check.measured} |"
        )
    if faults := [f"{check.requirement}: {fault}" for check in checks for fault in sorted({*check.faults})[:5]]:
        raise BenchError("\n".join(faults))


async def _soak(stage: Stage, ledger: Ledger, seconds: float, rate: int) -> list[verdict.Check]:
    urls = [f"http://127.0.0.1:{port}/mcp" for port in stage.ports]
    clients = [Client(urls[0], era) for era in (HANDSHAKE, MODERN)]
    callers = [(tenant, token, client) for tenant, token in stage.tokens.items() for client in clients]
    for _, token, client in callers:
        client.encode(Call(token, tool("whoami")))  # Opens the session, which then outlives every restart.
    places = itertools.islice(itertools.cycle(itertools.product(callers, stage.ports)), _STREAMS)
    stop, samples = asyncio.Event(), list[float]()
    async with asyncio.TaskGroup() as group:
        for caller in callers:
            group.create_task(Agent(*caller, urls, ledger, len(callers) / rate).work(stop))
        endless: list[asyncio.Task[object]] = [
            group.create_task(listen(*caller, port, ledger)) for caller, port in places
        ]
        endless.append(group.create_task(_sample_memory(stage, samples)))
        endless.append(group.create_task(misbehave(noisy := Sender(stage.ports[0], stage.noisy_token))))
        await _restart_in_turn(stage, ledger, seconds)
        streams = verdict.streams(ledger, _STREAMS, ledger.open_streams)
        stop.set()
        for task in endless:
            task.cancel()
    return [*verdict.answers(ledger), streams, verdict.memory(samples), verdict.noise(stage, noisy.answers)]


async def _restart_in_turn(stage: Stage, ledger: Ledger, seconds: float) -> None:
    """Every kind at least once, evenly spaced, with calm at each end."""
    restarts, started = stage.restarts(), time.monotonic()
    count = max(len(restarts), int(seconds / _LONGEST_CALM_SECONDS))
    gap = seconds / (count + 2)
    for number, (name, restart) in enumerate(itertools.islice(itertools.cycle(restarts.items()), count), 1):
        await asyncio.sleep(started + number * gap - time.monotonic())
        print(
            f"{time.monotonic() - started:4.0f} s: {ledger.succeeded.total():,} right answers, "
            f"{len(ledger.wrong) + len(ledger.foreign):,} wrong, {ledger.open_streams:,} streams, "
            f"{stage.lasting.usage.resident_bytes() / 1e6:.1f} MB. Restarting: {name}.",
            file=sys.stderr,
        )
        with ledger.restarting():
            await asyncio.to_thread(restart)
    await asyncio.sleep(max(gap, started + seconds - time.monotonic()))


async def _sample_memory(stage: Stage, samples: list[float]) -> NoReturn:
    while True:
        samples.append(stage.lasting.usage.resident_bytes())
        await asyncio.sleep(1)


if __name__ == "__main__":
    with as_program():
        app()
