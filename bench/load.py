"""Runs wrk, with load.lua checking every answer."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.client import Call, Client
from bench.process import BenchError, run

_SCRIPT = Path(__file__).with_name("load.lua")


@dataclass(frozen=True)
class Tally:
    answered: int
    seconds: float
    median_ms: float
    p99_ms: float


class Load:
    def __init__(self, client: Client, calls: Sequence[Call]) -> None:
        self._url = client.url
        self._sent = 0  # Carried from run to run, so that no round repeats an earlier one's statements.
        self._calls = []
        for call in calls:
            headers, body = client.encode(call)
            expected = {"keys": call.keys, "contains": call.contains, "markers": call.markers and asdict(call.markers)}
            self._calls.append({"headers": headers, "body": body, **expected})

    def run(self, connections: int, seconds: int) -> Tally:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".lua") as plan:
            print("return", _lua({"sent": self._sent, "calls": self._calls}), file=plan, flush=True)
            options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s"]
            printed = run(["wrk", *options, "-s", _SCRIPT, self._url, "--", plan.name])
        figures, _, example = printed.partition("\nfigures\n")[2].partition("\n")
        self._sent, answered, wrong, broken, duration_us, median_us, p99_us = map(int, figures.split())
        if wrong:
            raise BenchError(f"{wrong:,} of {answered:,} answers were wrong. One had {example}")
        if broken:
            raise BenchError(f"{broken:,} requests timed out or lost their connection.")
        return Tally(answered, duration_us / 1e6, median_us / 1e3, p99_us / 1e3)


def _lua(value: object) -> str:
    match value:
        case None:
            return "nil"
        case dict():
            return "{" + ",".join(f"[{_lua(key)}]={_lua(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return "{" + ",".join(map(_lua, value)) + "}"
        case _:
            return json.dumps(value, ensure_ascii=False)
