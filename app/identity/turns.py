"""Sharing something scarce among parties that have not yet been through a tenant's limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from app.core.errors import Code, Failure

WAIT_SECONDS = 5


class Turns:
    """A party queues behind itself first, so its flood takes only `each` places in the common queue."""

    def __init__(self, *, total: int, each: int) -> None:
        self._common = asyncio.Semaphore(total)
        self._each = each
        self._own: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, party: str) -> AsyncIterator[None]:
        own = self._own.setdefault(party, asyncio.Semaphore(self._each))
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    await held.enter_async_context(own)
                    await held.enter_async_context(self._common)
            except TimeoutError:
                raise Failure(Code.BUSY, "Too many requests are waiting.", "Try again shortly.") from None
            yield
