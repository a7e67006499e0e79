"""Sharing something scarce, so that one party's flood leaves room for the others."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from app.core.errors import Code, Failure

_MAX_WAITING = 500


def _busy() -> Failure:
    return Failure(Code.BUSY, "Too many requests are waiting.", "Try again shortly.")


class FairSemaphore:
    """A party queues behind itself first, so its flood takes only `each` places in the common queue."""

    def __init__(
        self, *, each: int, total: int = sys.maxsize, timeout: float | None = 5, refusal: Callable[[], Failure] = _busy
    ) -> None:
        self._each = each
        self._common = asyncio.Semaphore(total)
        self._timeout = timeout
        self._refusal = refusal
        self._present: Counter[Hashable] = Counter()
        self._own: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, party: Hashable) -> AsyncIterator[None]:
        own = self._own.setdefault(party, asyncio.Semaphore(self._each))
        if self._present[party] >= self._each + _MAX_WAITING:
            raise self._refusal()
        async with AsyncExitStack() as held:
            self._present[party] += 1
            held.callback(self._leave, party)
            try:
                async with asyncio.timeout(self._timeout):
                    await held.enter_async_context(own)
                    await held.enter_async_context(self._common)
            except TimeoutError:
                raise self._refusal() from None
            yield

    def _leave(self, party: Hashable) -> None:
        self._present[party] -= 1
        if not self._present[party]:
            del self._present[party]
