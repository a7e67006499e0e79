"""Management over HTTP: each tenant's share of the control database, and what a request costs its sender."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from app.aio.budget import sender
from app.aio.fair_semaphore import FairSemaphore
from app.core.audit import AuditRecord
from app.core.errors import Code, Failure
from app.core.model import Caller
from app.gateway.pipeline import Pipeline
from app.gateway.summaries import WINDOW_SECONDS, Allowances
from app.manage.operation import Manager
from app.manage.principal import Principal
from app.store.control import POOL_SIZE, Control
from app.store.throttled_store import ThrottledStore

# For each credential, so that a stolen one cannot use up what its owner needs to revoke it.
_ENDINGS_A_MINUTE = 600


@dataclass
class Managers:
    control: Control
    pipeline: Pipeline
    _semaphore: FairSemaphore = field(default_factory=lambda: FairSemaphore(total=POOL_SIZE - 1, each=2))
    _endings: Allowances = field(default_factory=Allowances)

    def of(self, principal: Principal) -> Manager:
        party = str(principal.caller.tenant.id) if principal.caller else "operator"
        sender.set(f"management {party}")
        return Manager(ThrottledStore(self.control, self._semaphore, party), principal)

    async def admit(self, principal: Principal, face: str, *, is_change: bool, ends_access: bool) -> None:
        """A tenant's limits never stand in the way of ending somebody's access."""
        if not (caller := principal.caller):
            return
        try:
            await self._charge(caller, is_change=is_change, ends_access=ends_access)
        except Failure as failure:
            record = AuditRecord(datetime.now(UTC), "", face, failure.code, *caller.owner, address=principal.address)
            await self.pipeline.summaries.count(record)
            raise

    async def _charge(self, caller: Caller, *, is_change: bool, ends_access: bool) -> None:
        if not ends_access:
            await self.pipeline.limiter.admit_request(caller)
            if is_change:
                await self.pipeline.limiter.admit(caller)
        elif not self._endings.take((caller.member_id, caller.credential), _ENDINGS_A_MINUTE):
            message = f"This credential made {_ENDINGS_A_MINUTE} such requests in a minute."
            raise Failure(Code.RATE_LIMITED, message, "Wait, or use another.", retry_after_seconds=WINDOW_SECONDS)
