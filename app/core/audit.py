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
# Tokens, confirmations and leases also turn up where they do not belong, such as inside SQL. Each is a prefix and
# random base64url, which in a confirmation follows a key's id.
_MAYBE_SECRET = re.compile(r"gp[a-z]?_(?:[0-9a-f]{8}\.)?([A-Za-z0-9_-]{40,})")
_WORDS = re.compile(
    r"[a-z0-9_-]+|(?:[A-Z]?[a-z]{2,}+|A[st]|By|I[dn]|O[fn]|To|[A-Z]{1,15}+(?![^_-])|[A-Z]{2,4}(?=[A-Z][a-z]{3}|v[0-9])"
    r"|[A-Z][0-9]{2,}+|[Qv]?[0-9]++|[_-])++"
)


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
    count: int = 1  # type: ignore[assignment]
    """In a summary, how many refused requests it stands for."""


class AuditLog(Protocol):
    @property
    def problem(self) -> str | None:
        """Why the latest write failed, if it did."""

    async def check(self) -> None:
        """Raises ControlUnavailable unless the log can be written now."""

    def record(self, record: AuditRecord) -> Awaitable[object]:
        """Done once the record is committed. Raises ControlUnavailable."""


def label(text: object) -> str | None:
    """A client's text, made fit to store: PostgreSQL refuses NUL."""
    if not isinstance(text, str):
        return None
    # Redacted first, or a secret that the cut shortens would no longer be recognised.
    return _redacted(text[: 10 * MAX_LABEL_CHARS])[:MAX_LABEL_CHARS].replace("\0", "\ufffd")


def stored_arguments(arguments: Any, *, whole: bool = False) -> str | None:
    """Arguments as JSON text, redacted, and capped unless they are wanted whole."""
    if not arguments:
        return None
    text = _redacted(dumps(arguments))
    return text if whole or len(text) <= MAX_ARGUMENT_CHARS else cut(text)


def cut(text: str) -> str:
    """Keeps both ends, so that padding cannot push the substance out so easily."""
    half = MAX_ARGUMENT_CHARS // 2
    return dumps({"cut_from_chars": len(text), "start": text[:half], "end": text[-half:]})


def _redacted(text: str) -> str:
    """Random text never reads as words, and a long name such as gps_positions_by_day_and_region always does."""
    return _MAYBE_SECRET.sub(lambda found: found[0] if _WORDS.fullmatch(found[1]) else "[redacted]", text)
