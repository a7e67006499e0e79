"""What the clients saw, to be held against what the servers stored."""

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

TENANTS = tuple(f"soaktenant{number:02}" for number in range(50))
"""A tenant's name is also its marker, in its rows, columns, pack and tasks."""
_MARKER = re.compile(r"soaktenant\d\d")
_RECOVERY_SECONDS = 5


@dataclass
class Ledger:
    answered: dict[str, str] = field(default_factory=dict)
    """The tenant of each answered request, by its X-Request-Id."""
    succeeded: Counter[str] = field(default_factory=Counter)
    committed: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    foreign: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    excused: Counter[str] = field(default_factory=Counter)
    open_streams: int = 0
    opened_streams: int = 0
    _calm_from: float = 0

    def check_markers(self, tenant: str, text: str) -> None:
        if others := set(_MARKER.findall(text)) - {tenant}:
            self.foreign.append(f"{tenant} was sent {min(others)}'s marker: {text[:300]}")

    def outage(self, kind: str, began: float) -> None:
        """A call failed in a way that only a restart excuses."""
        if began < self._calm_from:
            self.excused[kind] += 1
        else:
            self.wrong.append(f"{kind}, with no restart under way")

    @contextmanager
    def restarting(self) -> Iterator[None]:
        self._calm_from = math.inf
        yield
        self._calm_from = time.monotonic() + _RECOVERY_SECONDS
