"""Measures one workload on every contender, in interleaved rounds."""

import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from bench.client import Call, Client
from bench.load import Load
from bench.process import BenchError
from bench.servers.base import Server
from bench.workloads import Workload

# wrk abandons one call on each connection when its time is up. A slow server's round is
# lengthened until it has this many answers for each, so that it is not marked down much for them.
_ANSWERS_A_CONNECTION = 20
_MAX_STRETCH = 12
_IDLE_CORES = 0.1


class Contender(NamedTuple):
    server: Server
    version: str


class Pace(NamedTuple):
    rounds: int
    seconds: int
    connections: int


class Round(NamedTuple):
    calls_a_second: float
    p99_ms: float
    server_cpu_us: float
    postgres_cpu_us: float
    resident_mb: float


@dataclass
class Result:
    context_bytes: int
    lone_call_ms: float
    rounds: list[Round] = field(default_factory=list)


def measure(workload: Workload, contenders: Mapping[str, Contender], pace: Pace) -> dict[str, Result]:
    calls = {server: workload.prepare(server) for server in {each.server for each in contenders.values()}}
    trials: dict[str, _Trial] = {}
    for name, contender in contenders.items():
        if calls[contender.server]:
            with _blaming(name, workload):
                trials[name] = _Trial(contender, calls[contender.server], pace)
    names = list(trials)
    for number in range(1, pace.rounds + 1):
        for name in names:
            with _blaming(name, workload):
                rate = trials[name].play_round().calls_a_second
            print(f"{workload.title}, round {number}: {name} {rate:,.1f} calls/s", file=sys.stderr)
        names = names[1:] + names[:1]  # Nobody is always first.
    return {name: trial.result for name, trial in trials.items()}


class _Trial:
    """One contender on one workload. Making it warms the server up."""

    def __init__(self, contender: Contender, calls: Sequence[Call], pace: Pace) -> None:
        self._server, self._pace = contender.server, pace
        self._processes = self._server.usage, self._server.site.postgres.usage
        client = Client(self._server.url, contender.version)
        client.check_that_it_authenticates()
        context_bytes = client.context_bytes(calls[0])
        self._load = Load(client, calls)
        self._wait_until_idle()
        warm_up = self._load.run(pace.connections, pace.seconds)
        self._wait_until_idle()
        lone = self._load.run(1, math.ceil(pace.seconds / 2))
        self._wait_until_idle()
        self.result = Result(context_bytes, lone.median_ms if lone.answered else math.nan)
        stretch = _ANSWERS_A_CONNECTION * pace.connections / max(1, warm_up.answered)
        self._seconds = math.ceil(pace.seconds * min(max(1, stretch), _MAX_STRETCH))

    def play_round(self) -> Round:
        start, before = datetime.now(UTC), self._cpu_seconds()
        tally = self._load.run(self._pace.connections, self._seconds)
        after = self._cpu_seconds()
        if not tally.answered:
            raise BenchError("No call was answered. Give it more --seconds.")
        audited = self._server.audited_since(start)
        if audited is not None and audited < tally.answered:
            raise BenchError(f"{tally.answered:,} calls were answered, but only {audited:,} were audited.")
        server_cpu, postgres_cpu = ((new - old) * 1e6 / tally.answered for old, new in zip(before, after, strict=True))
        resident_mb = self._server.usage.resident_bytes() / 1e6
        self.result.rounds.append(
            Round(tally.answered / tally.seconds, tally.p99_ms, server_cpu, postgres_cpu, resident_mb)
        )
        self._wait_until_idle()
        return self.result.rounds[-1]

    def _cpu_seconds(self) -> list[float]:
        return [usage.cpu_seconds() for usage in self._processes]

    def _wait_until_idle(self, interval: float = 0.2, timeout: float = 20) -> None:
        """Abandoned calls keep running, and must not eat into the next run."""
        for _ in range(int(timeout / interval)):
            before = sum(self._cpu_seconds())
            time.sleep(interval)
            if sum(self._cpu_seconds()) - before <= _IDLE_CORES * interval:
                return


@contextmanager
def _blaming(name: str, workload: Workload) -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        raise BenchError(f"{name} on {workload.title}: {error}") from None
