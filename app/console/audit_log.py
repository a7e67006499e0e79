"""A tenant's audit log, as a page and as CSV."""

import csv
import io
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from starlette.responses import Response, StreamingResponse

from app.aio.budget import offload
from app.console.console_request import ConsoleRequest, page
from app.core.audit import SUCCESSES
from app.core.codec import Json
from app.core.durations import parse_duration
from app.core.errors import Code, invalid
from app.core.text import as_text
from app.manage import records as audit

SEARCH_SECONDS = 0.1
_THOROUGH_SECONDS = 10
_PAGE = 50
_EXPORTED_AT_ONCE = 200
_OUTCOMES = (
    *SUCCESSES,
    *sorted((*Code, "tool_error", "internal_error", "cancelled", "expired", "revoked", "suspended")),
)
_COLUMNS = (
    *("time", "tenant", "actor", "credential", "client", "address", "method", "tool", "database"),
    *("arguments", "outcome", "rows", "duration_ms", "request_id", "count"),
)
# A spreadsheet runs a cell that starts with one of these, in either width, as a formula.
_FORMULA_STARTS = (*"=+-@\t\r\n", *"\uff1d\uff0b\uff0d\uff20")


def _filter(visit: ConsoleRequest) -> audit.Filter:
    tenant, actor, since = visit.caller.tenant, visit.asked("actor"), visit.asked("since")
    return audit.Filter(
        tenant.name,
        tenant.id,
        actor,
        visit.asked("tool"),
        visit.asked("outcome"),
        since=datetime.now(UTC) - parse_duration(since) if since else None,
    )


def _position(text: str) -> audit.Position:
    try:
        time, record_id = text.split()
        return datetime.fromisoformat(time).astimezone(UTC), int(record_id) % 2**63
    except (ValueError, OverflowError):
        raise invalid("That is not a place in the audit log.", "Start from its first page.") from None


async def _show(visit: ConsoleRequest) -> Response:
    before = visit.asked("before")
    timeout = _THOROUGH_SECONDS if visit.asked("thorough") else SEARCH_SECONDS
    start = _position(before) if before else None
    found = await audit.newest(visit.manager, _filter(visit), _PAGE, start, timeout)
    return visit.render(
        "audit.html",
        records=found.records,
        older=found.rest and f"{found.rest[0].isoformat()} {found.rest[1]}",
        stopped_at=found.rest[0] if found.rest and len(found.records) < _PAGE else None,
        outcomes=dict.fromkeys((*_OUTCOMES, visit.asked("outcome") or "ok")),
    )


async def _export(visit: ConsoleRequest) -> Response:
    only = _filter(visit)

    async def chunks() -> AsyncIterator[str]:
        # Without the byte order mark, Excel does not read it as UTF-8.
        yield "\ufeff" + _as_csv([{column: column for column in _COLUMNS}])
        async for records in audit.oldest_first(visit.manager, only, _EXPORTED_AT_ONCE):
            yield await offload(_as_csv, records)

    headers = {"content-disposition": f'attachment; filename="audit-{only.tenant}.csv"', "cache-control": "no-store"}
    return StreamingResponse(chunks(), headers=headers | {"x-content-type-options": "nosniff"}, media_type="text/csv")


def _as_csv(records: list[Json]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([_cell(each[name]) for name in _COLUMNS] for each in records)
    return text.getvalue()


def _cell(value: object) -> str:
    text = "" if value is None else value.isoformat() if isinstance(value, datetime) else as_text(value)
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


routes = [page("/audit", "admin", _show), page("/audit.csv", "admin", _export)]
