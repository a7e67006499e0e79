from datetime import UTC, datetime
from typing import Annotated

from cyclopts import Parameter, validators

from app.cli.shell import AsJson, cell, managing, show
from app.core.codec import Json, dumps
from app.core.durations import parse_duration
from app.core.errors import invalid
from app.core.names import fold
from app.store import audit as audit_log

_COLUMNS = ("time", "tenant", "actor", "call", "outcome", "rows", "ms", "arguments")
_ARGUMENT_CHARS = 200


async def audit(
    *,
    tenant: str | None = None,
    actor: str | None = None,
    since: str | None = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=1_000_000))] = 100,
    follow: bool = False,
    as_json: AsJson = False,
) -> None:
    """Show the latest audit records, oldest first.

    Args:
        tenant: Only this tenant's.
        actor: Only this actor's.
        since: Only those this recent, such as 1h or 7d.
        limit: How many. 0 exports all of them, as JSON Lines.
        follow: Keep printing new records.
    """
    if follow and not limit:
        raise invalid("--limit 0 exports the log and ends, so it cannot --follow.", "Leave one of them out.")
    start = datetime.now(UTC) - parse_duration(since) if since else None
    only = audit_log.Filter(tenant=tenant and fold(tenant), actor=actor and fold(actor), since=start)
    async with managing() as manager:
        control = manager.control
        if not limit:
            async for found in audit_log.oldest_first(control, only):
                print("".join(f"{dumps(record)}\n" for record in found), end="")
            return
        records = (await audit_log.newest(control, only, limit)).records[::-1]
        rows = records if as_json else [_summary(record) for record in records]
        show(rows, as_json=as_json, columns=_COLUMNS, empty="No records match.")
        if follow:
            print(end="", flush=True)
            async for record in audit_log.follow(control, only, records):
                line = dumps(record) if as_json else "  ".join(cell(_summary(record)[name]) for name in _COLUMNS)
                print(line, flush=True)


def _summary(record: Json) -> Json:
    return record | {
        "call": record["tool"] or record["method"],
        "outcome": record["outcome"] + (f" ({record['count']:,} times)" if record["count"] > 1 else ""),
        "ms": round(record["duration_ms"], 1),
        "arguments": cell(record["arguments"])[:_ARGUMENT_CHARS],
    }
