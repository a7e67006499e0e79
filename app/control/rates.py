"""Rate limits that hold across processes without a round trip for each call.

The allowance is a token bucket in the control database. A process leases a few calls at a time,
and all processes together hold at most a tenth of a minute's allowance.
"""

import asyncio
import math
import time
from dataclasses import dataclass, field
from uuid import UUID

import asyncpg

from app.control.database import Control
from app.control.feed import Feed
from app.core.errors import Code, Failure
from app.core.model import Caller

_LEASED_SHARE = 0.1


@dataclass(slots=True)
class _Lease:
    rate: int
    calls: int = 0
    empty_until: float = 0
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)


class RateLimiter:
    def __init__(self, control: Control, feed: Feed) -> None:
        self._control = control
        self._feed = feed
        self._leases: dict[UUID, _Lease] = {}

    async def admit(self, caller: Caller) -> None:
        tenant = caller.tenant
        actor_lease = await self._take(caller.member_id, tenant.id, tenant.limits.actor_rate, "You have")
        try:
            await self._take(tenant.id, tenant.id, tenant.limits.tenant_rate, "Your tenant has")
        except Failure:
            if actor_lease:
                actor_lease.calls += 1
            raise

    async def _take(self, owner: UUID, tenant_id: UUID, rate: int, who: str) -> _Lease | None:
        if not rate:
            return None
        lease = self._leases.get(owner)
        if lease is None or lease.rate != rate:
            lease = self._leases[owner] = _Lease(rate)
        if not lease.calls:
            async with lease.renewing:
                if not lease.calls and time.monotonic() >= lease.empty_until:
                    await self._renew(lease, owner, tenant_id)
        if not lease.calls:
            wait = max(1, math.ceil(lease.empty_until - time.monotonic()))
            raise Failure(
                Code.RATE_LIMITED,
                f"{who} reached the limit of {rate:,} calls a minute.",
                f"Try again in {wait} s.",
                retry_after_seconds=wait,
            )
        lease.calls -= 1
        return lease

    async def _renew(self, lease: _Lease, owner: UUID, tenant_id: UUID) -> None:
        wanted = max(1, int(lease.rate * _LEASED_SHARE / max(2, self._feed.processes)))
        try:
            [(granted, retry_after)] = await self._control.fetch(
                "select * from lease_calls($1, $2, $3, $4)", owner, tenant_id, lease.rate, wanted
            )
        except asyncpg.ForeignKeyViolationError:
            raise Failure(Code.FORBIDDEN, "Your tenant has just been removed.", "Ask an operator.") from None
        lease.calls += granted
        if granted < wanted:
            lease.empty_until = time.monotonic() + retry_after
