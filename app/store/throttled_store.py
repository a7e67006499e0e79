"""The control database as pages and OAuth endpoints get it. Anyone can call those, and audit needs the same pool."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from app.aio.fair_semaphore import FairSemaphore
from app.store.control import Control, Row


class ThrottledStore(Control):
    def __init__(self, whole: Control, semaphore: FairSemaphore, party: str) -> None:
        super().__init__(whole.dsn, whole.keyring, whole._pool, whole._timeout)
        self._whole = whole
        self._semaphore = semaphore
        self._party = party

    async def fetch(self, sql: str, *arguments: object) -> list[Row]:
        async with self._semaphore.take(self._party):
            return await self._whole.fetch(sql, *arguments)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Any]:
        async with self._semaphore.take(self._party), self._whole.transaction() as inside:
            yield inside
