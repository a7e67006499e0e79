"""Concurrent callers share one round trip."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Runs one batch at a time. Whatever arrives meanwhile makes up the next.

    Everyone in a batch gets its one result, or its exception. A batch always starts after its
    items were submitted, so nobody gets a result that is older than their request.
    """

    def __init__(
        self, run: Callable[[Sequence[Item]], Awaitable[Result]], *, pause: float = 0, most: int = 1000
    ) -> None:
        self._run = run
        self._pause = pause
        self._most = most
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._worker: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """The item is processed even if the future is cancelled."""
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._worker is None:
            self._worker = asyncio.create_task(self._work())
        return future

    async def drain(self) -> None:
        if self._worker:
            await self._worker

    async def _work(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
            try:
                result = await self._run([item for item, _ in batch])
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for _, future in batch:
                    if not future.done():
                        future.set_result(result)
            if self._pause:
                await asyncio.sleep(self._pause)
        self._worker = None
