"""Whether tenants' databases answer. A page shows what is known, and never waits for one that hangs."""

import asyncio
import time
from collections.abc import Sequence
from uuid import UUID

from app.aio.background import detach
from app.core.dsn import parse_dsn
from app.core.errors import Failure
from app.core.model import Database, Tenant
from app.postgres.driver.connection import Connection
from app.postgres.provision.reader import with_working_password

_FRESH_SECONDS = 30
_WAIT_SECONDS = 0.08


class Health:
    def __init__(self) -> None:
        self._probes: dict[tuple[UUID, Database], tuple[float, asyncio.Task[str]]] = {}
        self._at_once = asyncio.Semaphore(8)

    async def of(self, tenants: Sequence[Tenant]) -> dict[str, dict[str, str | None]]:
        """By tenant and database: "ok", the problem, or None while it is being checked."""
        now = time.monotonic()
        self._probes = {key: each for key, each in self._probes.items() if each[0] > now or not each[1].done()}
        probes = {
            tenant.name: {each.name: self._probe(tenant, each) for each in tenant.databases} for tenant in tenants
        }
        if tasks := [task for owned in probes.values() for task in owned.values()]:
            await asyncio.wait(tasks, timeout=_WAIT_SECONDS)
        return {
            tenant: {name: task.result() if task.done() else None for name, task in owned.items()}
            for tenant, owned in probes.items()
        }

    def _probe(self, tenant: Tenant, database: Database) -> asyncio.Task[str]:
        if (key := (tenant.id, database)) not in self._probes:
            self._probes[key] = time.monotonic() + _FRESH_SECONDS, detach(self._log_in(database))
        return self._probes[key][1]

    async def _log_in(self, database: Database) -> str:
        async with self._at_once:
            try:
                for url in filter(None, ((await with_working_password(database)).url, database.write_url)):
                    await (await Connection.open(parse_dsn(url))).close()
            except Failure as failure:
                return failure.message
        return "ok"
