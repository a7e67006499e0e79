"""Work that goes on beside requests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from app.core.errors import ControlUnavailable
from app.core.log import log

T = TypeVar("T")

_detached: set[asyncio.Task[Any]] = set()


def detach(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run `work` to its end even if the request that started it is cancelled."""
    task = asyncio.create_task(work)
    _detached.add(task)
    task.add_done_callback(_detached.discard)
    return task


async def finish_detached(timeout: float) -> None:
    if _detached:
        await asyncio.wait(_detached, timeout=timeout)


@asynccontextmanager
async def every(seconds: float, job: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Run `job` now and after each pause, whether or not it fails, until the block ends."""

    async def repeat() -> None:
        while True:
            try:
                await job()
            except ControlUnavailable:
                pass  # The change feed logs the outage once.
            except Exception:
                log.exception("background job failed")
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
