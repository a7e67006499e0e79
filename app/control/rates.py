"""Rate limits that hold across processes without a round trip for each call.

The allowance is a token bucket in the control database. A process leases a few calls at a time,
and all processes together hold at most a tenth of a minute's allowance.
"""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from uuid import UUID, uuid5

import asyncpg

from app.control.database import Control
from app.control.feed import Feed
from app.core.errors import Code, Failure
from app.core.model import Caller

_LEASED_SHARE = 0.1
# A drained bucket is left to refill this long, or a caller at its limit would cost a round trip for each call.
_REFILL_SECONDS = 0.5


@dataclass(slots=True)
class _Lease:
    owner: UUID
    rate: int
    who: str
    calls: int = 0
    empty_until: float = 0

    def refusal(self) -> Failure:
        wait = max(1, math.ceil(self.empty_until - time.monotonic()))
        return Failure(
            Code.RATE_LIMITED,
            f"{self.who} reached the limit of {self.rate:,} calls a minute.",
            f"Try again in {wait} s.",
            retry_after_seconds=wait,
        )


class RateLimiter:
    def __init__(self, control: Control, feed: Feed) -> None:
        self._control = control
        self._feed = feed
        self._leases: dict[UUID, _Lease] = {}
        # One renewal at a time for each tenant, so that it cannot take the pool that the audit log needs.
        self._renewing: defaultdict[UUID, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def admit(self, caller: Caller) -> None:
        """Spends from both allowances or from neither, so a refused call costs nothing."""
        tenant = caller.tenant
        allowances = (
            (caller.member_id, tenant.limits.actor_rate, "You have"),
            (tenant.id, tenant.limits.tenant_rate, "Your tenant has"),
        )
        leases = [self._lease(owner, rate, who) for owner, rate, who in allowances if rate]
        if not all(lease.calls for lease in leases):
            async with self._renewing[tenant.id]:
                while spent := [lease for lease in leases if not lease.calls]:
                    await self._renew(max(spent, key=lambda lease: lease.empty_until), tenant.id)
        for lease in leases:
            lease.calls -= 1

    def _lease(self, owner: UUID, rate: int, who: str) -> _Lease:
        lease = self._leases.get(owner)
        if lease is None or lease.rate != rate:
            lease = self._leases[owner] = _Lease(owner, rate, who)
        return lease

    async def _renew(self, lease: _Lease, tenant_id: UUID) -> None:
        if time.monotonic() < lease.empty_until:
            raise lease.refusal()
        # Each rate has its own bucket, so that a new limit starts with its whole allowance.
        bucket = uuid5(lease.owner, str(lease.rate))
        wanted = max(1, int(lease.rate * _LEASED_SHARE / max(2, self._feed.processes)))
        try:
            [(lease.calls, retry_after)] = await self._control.fetch(
                "select * from lease_calls($1, $2, $3, $4)", bucket, tenant_id, lease.rate, wanted
            )
        except asyncpg.ForeignKeyViolationError:
            raise Failure(Code.FORBIDDEN, "Your tenant has just been removed.", "Ask an operator.") from None
        if lease.calls < wanted:
            lease.empty_until = time.monotonic() + max(retry_after, _REFILL_SECONDS)
