"""Refusals that repeat are counted, so that the audit log stays complete and small."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress

from app.core.audit import AuditLog, AuditRecord
from app.core.call import new_request_id
from app.core.errors import ControlUnavailable
from app.core.log import log

FLUSH_SECONDS = 5
WINDOW_SECONDS = 60
_MAX_KEYS = 10_000
# A sender who is refused for nothing would send as fast as the gateway can refuse.
_PAUSE_SECONDS, _LONGEST_PAUSE = 0.005, 1
_MAY_DIFFER = ("credential", "client", "address", "tool")


class Allowances:
    """How often each thing has happened in this minute."""

    def __init__(self) -> None:
        self._seen: Counter[Hashable] = Counter()
        self.renew_at = 0.0

    def take(self, key: Hashable, limit: int, cost: int = 1) -> bool:
        if time.monotonic() >= self.renew_at:
            self._seen.clear()
            self.renew_at = time.monotonic() + WINDOW_SECONDS
        if key not in self._seen and len(self._seen) >= _MAX_KEYS:
            key = "others"
        self._seen[key] += cost
        return self._seen[key] <= limit


class Summaries:
    def __init__(self, audit: AuditLog, observe: Callable[[AuditRecord], object] = id) -> None:
        """`observe` hears of each refusal that is counted."""
        self._audit = audit
        self._observe = observe
        self._open: dict[Hashable, AuditRecord] = {}
        self._next_answer: dict[Hashable, float] = {}

    async def count(self, record: AuditRecord) -> None:
        """Adds it to the next summary, and then keeps a sender who persists waiting."""
        self._observe(record)
        self._add(record._replace(arguments=None, database=None, rows=None, duration_ms=0))
        party, now = record.tenant_id or record.address, time.monotonic()
        turn = min(max(self._next_answer.get(party, 0), now), now + _LONGEST_PAUSE)
        self._next_answer[party] = turn + _PAUSE_SECONDS
        await asyncio.sleep(turn - now)

    async def flush(self) -> None:
        now = time.monotonic()
        self._next_answer = {party: turn for party, turn in self._next_answer.items() if turn > now}
        if not self._open:
            return
        with suppress(ControlUnavailable):
            await self._audit.check()
            summaries, self._open = list(self._open.values()), {}
            for each in summaries:
                log.warning(
                    "calls refused", tenant=each.tenant, actor=each.actor, outcome=each.outcome, count=each.count
                )
            records = [self._audit.record(each._replace(request_id=new_request_id())) for each in summaries]
            await asyncio.gather(*records, return_exceptions=True)  # The log keeps what it could not write.

    def _add(self, record: AuditRecord) -> None:
        if not record.tenant_id and len(self._open) >= _MAX_KEYS:
            record = record._replace(actor=None)
        key = record.tenant_id, record.actor, record.method, record.outcome
        if so_far := self._open.get(key):
            differing = {name: None for name in _MAY_DIFFER if getattr(so_far, name) != getattr(record, name)}
            record = so_far._replace(count=so_far.count + 1, **differing)  # type: ignore[arg-type]
        self._open[key] = record
