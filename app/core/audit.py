"""The audit record. It never holds result rows or secrets."""

import re
from collections.abc import Awaitable
from datetime import datetime
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from app.core.codec import dumps

SUCCESSES = ("ok", "previewed", "repeated", "input_required", "started")
MAX_ARGUMENT_CHARS = 8192
MAX_LABEL_CHARS = 200
_REDACTED_ARGUMENTS = ("confirm", "lease")
# Tokens, confirmations and leases also turn up where they do not belong, such as inside SQL.
_SECRET = re.compile(r"gp[a-z]?_[A-Za-z0-9_.-]{32,}")


class AuditRecord(NamedTuple):
    time: datetime
    request_id: str
    method: str
    outcome: str
    tenant_id: UUID | None = None
    tenant: str | None = None
    actor: str | None = None
    credential: str | None = None
    client: str | None = None
    address: str | None = None
    tool: str | None = None
    database: str | None = None
    arguments: str | None = None
    rows: int | None = None
    duration_ms: float = 0


class AuditLog(Protocol):
    def record(self, record: AuditRecord) -> Awaitable[object]:
        """Done once the record is committed. Raises ControlUnavailable."""


def label(text: object) -> str | None:
    """A client's text, made fit to store: PostgreSQL refuses NUL."""
    if not isinstance(text, str):
        return None
    # Redacted first, or a secret that the cut shortens would no longer be recognised.
    return _SECRET.sub("[redacted]", text)[:MAX_LABEL_CHARS].replace("\0", "\ufffd")


def stored_arguments(arguments: Any) -> str | None:
    """Arguments as JSON text, redacted and capped."""
    if not arguments:
        return None
    if isinstance(arguments, dict) and not arguments.keys().isdisjoint(_REDACTED_ARGUMENTS):
        arguments = arguments | {name: "[redacted]" for name in _REDACTED_ARGUMENTS if name in arguments}
    text = _SECRET.sub("[redacted]", dumps(arguments))
    if len(text) <= MAX_ARGUMENT_CHARS:
        return text
    # Both ends, so that padding cannot push the substance of a statement out of the record so easily.
    half = MAX_ARGUMENT_CHARS // 2
    return dumps({"cut_from_chars": len(text), "start": text[:half], "end": text[-half:]})
