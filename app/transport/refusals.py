"""Failed authentication: explained to the client, and counted before it can flood a log."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from app.core.audit import AuditLog, AuditRecord, label
from app.core.codec import Json
from app.core.errors import ControlUnavailable, Owner, ProtocolError, Unauthenticated
from app.core.log import log
from app.gateway.summaries import Allowances, Summaries

UNAUTHENTICATED = -32001
FAILURES_PER_ADDRESS = 120
_RECORDS_PER_CAUSE = 5
_RECORDS_OF_STRANGERS = 60


class Refusals:
    """Only failures come here, so a valid credential is never held up, whatever its address."""

    def __init__(self, audit: AuditLog, summaries: Summaries, count: Callable[[str], object]) -> None:
        self._audit = audit
        self._summaries = summaries
        self._count = count
        # Apart, so that strangers cannot crowd out a known credential's records.
        self._strangers, self._known = Allowances(), Allowances()

    async def refuse(
        self, error: Unauthenticated, address: str, headers: Mapping[str, str], request_id: str
    ) -> ProtocolError:
        self._count(error.reason)
        take = self._strangers.take
        if owner := error.owner:
            is_recorded = self._known.take((owner.tenant_id, owner.actor, error.reason), _RECORDS_PER_CAUSE)
        else:
            is_recorded = take((address, error.reason), _RECORDS_PER_CAUSE) and take("records", _RECORDS_OF_STRANGERS)
        record = _record(error.reason, owner or Owner(), address, headers, request_id)
        if is_recorded:
            with suppress(ControlUnavailable):
                await self._audit.record(record)
        else:
            await self._summaries.count(record)

        data: Json = {"error": "unauthenticated", "reason": error.reason}
        # A client with no token yet is asking how to sign in, not guessing.
        # And only a 401 makes an OAuth client refresh, so a neighbour's guesses must not turn an expiry into a 429.
        allowance = (address, "expiries") if error.reason == "expired" else address
        if error.reason == "missing" or take(allowance, FAILURES_PER_ADDRESS):
            if is_recorded or error.reason != "missing":
                log.warning("authentication failed", reason=error.reason, address=address, request_id=request_id)
            return ProtocolError(UNAUTHENTICATED, error.message, data, status=error.status)
        data["retry_after_seconds"] = math.ceil(self._strangers.renew_at - time.monotonic())
        return ProtocolError(UNAUTHENTICATED, f"Too many failed attempts. {error.message}", data, status=429)

    async def count_outage(self, address: str, headers: Mapping[str, str], request_id: str) -> None:
        """For a request whose credential could not even be looked up."""
        await self._summaries.count(_record(ControlUnavailable.OUTCOME, Owner(), address, headers, request_id))


def _record(outcome: str, owner: Owner, address: str, headers: Mapping[str, str], request_id: str) -> AuditRecord:
    client = label(headers.get("user-agent"))
    return AuditRecord(datetime.now(UTC), request_id, "authenticate", outcome, *owner, client=client, address=address)
