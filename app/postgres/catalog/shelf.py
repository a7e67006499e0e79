"""Bounds the memory of the snapshots that a process keeps. One that is dropped is loaded again when it is needed."""

from collections import Counter
from collections.abc import Hashable
from typing import Protocol
from weakref import WeakKeyDictionary

SMALL_BYTES = 2_000_000
# Apart, so that no large snapshot takes the place of a small one.
ALL_SMALL_BYTES, ALL_LARGE_BYTES = 24_000_000, 48_000_000


class Holder(Protocol):
    owner: Hashable

    def drop(self) -> None: ...


class Shelf:
    def __init__(self) -> None:
        self._sizes: WeakKeyDictionary[Holder, int] = WeakKeyDictionary()
        """The least recently used comes first."""

    def touch(self, holder: Holder) -> None:
        if holder in self._sizes:
            self._sizes[holder] = self._sizes.pop(holder)

    def remove(self, holder: Holder) -> None:
        self._sizes.pop(holder, None)

    def add(self, holder: Holder, size: int) -> None:
        """Makes room for it among those of its kind, at the cost of whichever owner has the most."""
        is_small = size <= SMALL_BYTES
        alike = {each: held for each, held in self._sizes.items() if (held <= SMALL_BYTES) == is_small}
        totals = Counter({holder.owner: size})
        for each, held in alike.items():
            totals[each.owner] += held
        while alike and totals.total() > (ALL_SMALL_BYTES if is_small else ALL_LARGE_BYTES):
            oldest = max(alike, key=lambda each: totals[each.owner])
            totals[oldest.owner] -= alike.pop(oldest)
            self.remove(oldest)
            oldest.drop()
        self._sizes[holder] = size
