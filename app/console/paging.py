"""A long list, a page at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from app.console.console_request import ConsoleRequest


class Slice(NamedTuple):
    shown: Sequence[Any]
    start: int
    size: int
    total: int


def sliced(visit: ConsoleRequest, everything: Sequence[Any], size: int) -> Slice:
    """The page that the query's `from` asks for, or the last one if the list is no longer that long."""
    start = int(given) if (given := (visit.asked("from") or "")[:9]).isdecimal() else 0
    start = min(start, max(len(everything) - 1, 0)) // size * size
    return Slice(everything[start : start + size], start, size, len(everything))
