"""Lazy connections, bounded for each tenant and for the process."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from uuid import UUID

from app.aio.background import detach
from app.core.dsn import with_password
from app.core.errors import Code, Failure
from app.core.model import Database, Tenant
from app.postgres.driver.connection import Connection
from app.postgres.driver.connection_setup import connect
from app.postgres.driver.errors import may_be_wrong_password
from app.store import databases
from app.store.control import Control
from app.store.login import LOGIN_SECONDS

IDLE_SECONDS = 30
MAX_WAITING = 200
# Only a tenant with nothing running may use this last part of the process's connections.
_RESERVED_SHARE = 0.25


class Target(NamedTuple):
    database: Database
    writes: bool = False


class _Idle(NamedTuple):
    target: Target
    connection: Connection
    since: float


@dataclass(slots=True)
class _Share:
    limit: int
    busy: int = 0
    idle: list[_Idle] = field(default_factory=list)
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)


class Pools:
    def __init__(self, max_connections: int, control: Control | None = None) -> None:
        self._control = control
        self._max = max_connections
        self._unreserved = max_connections - max(1, int(max_connections * _RESERVED_SHARE))
        self._shares: dict[UUID, _Share] = {}
        self._queued: dict[UUID, _Share] = {}
        self.busy = 0
        self.idle = 0

    async def acquire(self, tenant: Tenant, target: Target, *, fresh: bool = False) -> Connection:
        share = self._shares.get(tenant.id) or self._shares.setdefault(tenant.id, _Share(0))
        share.limit = tenant.limits.connections
        if not share.waiting and self._has_room(share):
            self._occupy(share)
        else:
            await self._wait_for_room(tenant, share)
        try:
            # What ended one idle connection unnoticed, such as a failover, has ended the others too.
            while fresh and (dead := self._reuse(share, target)):
                await dead.close()
            return self._reuse(share, target) or await self._open(tenant, share, target)
        except BaseException:
            self._vacate(share)
            raise

    def release(self, tenant: Tenant, target: Target, connection: Connection) -> None:
        share = self._shares[tenant.id]
        if connection.is_reusable:
            share.idle.append(_Idle(target, connection, time.monotonic()))
            self.idle += 1
            self._vacate(share)
        else:
            detach(connection.close()).add_done_callback(lambda _: self._vacate(share))

    async def close_idle(self, older_than: float = IDLE_SECONDS) -> None:
        for tenant_id, share in list(self._shares.items()):
            while share.idle and share.idle[0].since <= time.monotonic() - older_than:
                await self._evict(share)
            if not (share.busy or share.idle or share.waiting):
                self._shares.pop(tenant_id, None)

    def _has_room(self, share: _Share) -> bool:
        return share.busy < share.limit and self.busy < (self._unreserved if share.busy else self._max)

    def _occupy(self, share: _Share) -> None:
        share.busy += 1
        self.busy += 1

    def _vacate(self, share: _Share) -> None:
        share.busy -= 1
        self.busy -= 1
        while ready := [each for each in self._queued.values() if each.waiting and self._has_room(each)]:
            neediest = min(ready, key=lambda each: each.busy)
            turn = neediest.waiting.popleft()
            if not turn.done():
                self._occupy(neediest)
                turn.set_result(None)

    async def _wait_for_room(self, tenant: Tenant, share: _Share) -> None:
        if len(share.waiting) >= MAX_WAITING:
            raise _busy()
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        share.waiting.append(turn)
        self._queued[tenant.id] = share
        deadline = loop.call_later(tenant.limits.timeout, _give_up, turn)
        try:
            await turn
        except BaseException:
            if turn in share.waiting:
                share.waiting.remove(turn)
            elif not turn.cancelled() and not turn.exception():
                self._vacate(share)
            raise
        finally:
            deadline.cancel()
            if not share.waiting:
                self._queued.pop(tenant.id, None)

    def _reuse(self, share: _Share, target: Target) -> Connection | None:
        for at in reversed(range(len(share.idle))):
            if share.idle[at].target == target and share.idle[at].connection.is_reusable:
                self.idle -= 1
                return share.idle.pop(at).connection.resume()
        return None

    async def _open(self, tenant: Tenant, share: _Share, target: Target) -> Connection:
        while share.idle and share.busy + len(share.idle) > share.limit:
            await self._evict(share)
        while self.idle and self.busy + self.idle > self._max:
            await self._evict(min((each for each in self._shares.values() if each.idle), key=_worth_keeping))
        database, timeout = target.database, max(tenant.limits.timeout, LOGIN_SECONDS)
        while True:
            try:
                return await connect(database, writes=target.writes, timeout=timeout)
            except Failure as failure:
                if target.writes or not may_be_wrong_password(failure):
                    raise
                tried, database = database, await self._with_stored_passwords(tenant, database)
                if database == tried:
                    raise

    async def _with_stored_passwords(self, tenant: Tenant, database: Database) -> Database:
        """A call keeps the tenant as it was when it began, which may be before a rotation."""
        stored = await databases.find(self._control, tenant.id, database.name) if self._control else None
        if not stored or with_password(stored.url, "") != with_password(database.url, ""):
            return database
        return replace(database, url=stored.url, next_password=stored.next_password)

    async def _evict(self, share: _Share) -> None:
        self.idle -= 1
        await share.idle.pop(0).connection.close()


def _worth_keeping(share: _Share) -> tuple[bool, float]:
    """A spare connection goes before any tenant's last one."""
    return share.busy + len(share.idle) == 1, share.idle[0].since


def _give_up(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_exception(_busy())


def _busy() -> Failure:
    return Failure(
        Code.BUSY,
        "All of your tenant's database connections are in use.",
        "Try again shortly, with fewer calls at once.",
        retry_after_seconds=1,
    )
