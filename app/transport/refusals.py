"""Failed authentication: explained to the client, and throttled before it can flood a log."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from app.core.audit import AuditLog, AuditRecord, label
from app.core.codec import Json
from app.core.errors import ControlUnavailable, ProtocolError, Unauthenticated
from app.core.log import log

UNAUTHENTICATED = -32001
FAILURES_PER_ADDRESS = 120
_RECORDS_PER_CAUSE = 5
_RECORDS_OF_STRANGERS = 60
_MAX_ADDRESSES = 10_000
_WINDOW_SECONDS = 60


class Refusals:
    """Only failures come here, so a valid credential is never held up, whatever its address."""

    def __init__(self, audit: AuditLog, count: Callable[[str], object]) -> None:
        self._audit = audit
        self._count = count
        self._seen: Counter[object] = Counter()
        self._window_ends = 0.0

    async def refuse(
        self, error: Unauthenticated, address: str, headers: Mapping[str, str], request_id: str
    ) -> ProtocolError:
        if time.monotonic() >= self._window_ends:
            self._seen.clear()
            self._window_ends = time.monotonic() + _WINDOW_SECONDS
        source = address if address in self._seen or len(self._seen) < _MAX_ADDRESSES else "others"
        self._count(error.reason)

        # A known credential has its own allowance, so that strangers cannot crowd out its records.
        if error.caller:
            is_recorded = self._within((error.caller.credential, error.reason), _RECORDS_PER_CAUSE)
        else:
            is_recorded = self._within((source, error.reason), _RECORDS_PER_CAUSE) and self._within(
                "strangers", _RECORDS_OF_STRANGERS
            )
        if is_recorded:
            await self._record(error, address, headers, request_id)

        data: Json = {"error": "unauthenticated", "reason": error.reason}
        # A client with no token yet is asking how to sign in, not guessing.
        # And only a 401 makes an OAuth client refresh, so a neighbour's guesses must not turn an expiry into a 429.
        allowance = (source, "expiries") if error.reason == "expired" else source
        if error.reason == "missing" or self._within(allowance, FAILURES_PER_ADDRESS):
            if is_recorded or error.reason != "missing":
                log.warning("authentication failed", reason=error.reason, address=address, request_id=request_id)
            return ProtocolError(UNAUTHENTICATED, error.message, data, status=error.status)
        data["retry_after_seconds"] = math.ceil(self._window_ends - time.monotonic())
        return ProtocolError(UNAUTHENTICATED, f"Too many failed attempts. {error.message}", data, status=429)

    def _within(self, key: object, limit: int) -> bool:
        self._seen[key] += 1
        return self._seen[key] <= limit

    async def _record(self, error: Unauthenticated, address: str, headers: Mapping[str, str], request_id: str) -> None:
        record = AuditRecord(
            datetime.now(UTC),
            request_id,
            "authenticate",
            error.reason,
            client=label(headers.get("user-agent")),
            address=address,
        )
        if caller := error.caller:
            record = record._replace(
                tenant_id=caller.tenant.id,
                tenant=caller.tenant.name,
                actor=caller.actor,
                credential=caller.credential,
            )
        with suppress(ControlUnavailable):
            await self._audit.record(record)
