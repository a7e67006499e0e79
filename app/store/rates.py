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

from app.core.errors import Code, Failure
from app.core.model import Caller
from app.store.control import Control
from app.store.feed import Feed

_LEASED_SHARE = 0.1
# A drained bucket is left to refill this long, or a caller at its limit would cost a round trip for each call.
_REFILL_SECONDS = 0.5
# Requests of any kind, which include calls, are allowed at twice the rate of calls and this many more.
_MORE_REQUESTS = 600
_HIGHEST_RATE = 2**31 - 1


@dataclass(slots=True)
class _Lease:
    owner: UUID
    rate: int
    who: str
    unit: str
    calls: int = 0
    """Below zero, what a large call still owes."""
    empty_until: float = 0

    def refusal(self) -> Failure:
        wait = max(1, math.ceil(self.empty_until - time.monotonic()))
        return Failure(
            Code.RATE_LIMITED,
            f"{self.who} reached the limit of {self.rate:,} {self.unit} a minute.",
            f"Try again in {wait} s.",
            retry_after_seconds=wait,
        )


class RateLimiter:
    def __init__(self, control: Control, feed: Feed) -> None:
        self._control = control
        self._feed = feed
        self._leases: dict[tuple[UUID, str], _Lease] = {}
        # One renewal at a time for each tenant, so that it cannot take the pool that the audit log needs.
        self._renewing: defaultdict[UUID, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def admit(self, caller: Caller, calls: int = 1) -> None:
        limits = caller.tenant.limits
        await self._spend(caller, "calls", limits.actor_rate, limits.tenant_rate, calls)

    async def admit_request(self, caller: Caller) -> None:
        member, tenant = caller.tenant.limits.actor_rate, caller.tenant.limits.tenant_rate
        # A tenant's is larger than one member's, so that no member can use it up.
        member, tenant = member and 2 * member + _MORE_REQUESTS, tenant and 2 * max(member, tenant) + 4 * _MORE_REQUESTS
        await self._spend(caller, "requests", min(member, _HIGHEST_RATE), min(tenant, _HIGHEST_RATE), 1)

    async def _spend(self, caller: Caller, unit: str, member_rate: int, tenant_rate: int, cost: int) -> None:
        """From both allowances or from neither. It takes only one call to get in, and the rest is then owed."""
        tenant_id = caller.tenant.id
        allowances = (caller.member_id, member_rate, "You have"), (tenant_id, tenant_rate, "Your tenant has")
        leases = [self._lease(owner, rate, who, unit) for owner, rate, who in allowances if rate]
        if any(lease.calls <= 0 for lease in leases):
            async with self._renewing[tenant_id]:
                while spent := [lease for lease in leases if lease.calls <= 0]:
                    await self._renew(max(spent, key=lambda lease: lease.empty_until), tenant_id)
        for lease in leases:
            lease.calls -= min(cost, lease.rate)

    def _lease(self, owner: UUID, rate: int, who: str, unit: str) -> _Lease:
        lease = self._leases.get((owner, unit))
        if lease is None or lease.rate != rate:
            lease = self._leases[owner, unit] = _Lease(owner, rate, who, unit)
        return lease

    async def _renew(self, lease: _Lease, tenant_id: UUID) -> None:
        if time.monotonic() < lease.empty_until:
            raise lease.refusal()
        # Each rate has its own bucket, so that a new limit starts with its whole allowance.
        bucket = uuid5(lease.owner, str(lease.rate) if lease.unit == "calls" else f"{lease.rate} {lease.unit}")
        share = max(1, int(lease.rate * _LEASED_SHARE / max(2, self._feed.processes)))
        wanted = min(share - lease.calls, lease.rate)
        try:
            [(granted, retry_after)] = await self._control.fetch(
                "select * from lease_calls($1, $2, $3, $4)", bucket, tenant_id, lease.rate, wanted
            )
        except asyncpg.ForeignKeyViolationError:
            raise Failure(Code.FORBIDDEN, "Your tenant has just been removed.", "Ask an operator.") from None
        lease.calls += granted
        if granted < wanted:
            owed_seconds = max(0, -lease.calls) * 60 / lease.rate
            lease.empty_until = time.monotonic() + max(retry_after + owed_seconds, _REFILL_SECONDS)
