"""Timing one thing again and again."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

_MOST_TURNS = 500


class Timings:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._milliseconds: defaultdict[tuple[str, str], list[float]] = defaultdict(list)

    def turns(self, at_least: int = 6) -> Iterator[int]:
        deadline = time.monotonic() + self._seconds
        for turn in range(_MOST_TURNS):
            if turn >= at_least and time.monotonic() > deadline:
                return
            yield turn

    @contextmanager
    def of(self, what: str, given: str = "") -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._milliseconds[what, given].append((time.perf_counter() - started) * 1e3)

    def table(self) -> str:
        """The first call stands apart, since it fills the caches."""
        lines = ["| what | input | first, ms | median, ms | p99, ms | samples |", "|---|---|--:|--:|--:|--:|"]
        order = [what for what, _ in self._milliseconds]
        for what, given in sorted(self._milliseconds, key=lambda key: order.index(key[0])):
            first, *rest = self._milliseconds[what, given]
            p99 = sorted(rest)[math.ceil(0.99 * len(rest)) - 1]
            lines.append(f"| {what} | {given} | {first:,.2f} | {median(rest):,.2f} | {p99:,.2f} | {len(rest)} |")
        return "\n".join(lines)
