import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from cyclopts import Parameter, validators

from app.cli.shell import AsJson, cell, managing, say, show
from app.core.codec import Json, dumps
from app.core.durations import parse_duration
from app.core.errors import Failure, invalid
from app.manage import records as audit_log
from app.manage.operation import Manager

_COLUMNS = ("time", "tenant", "actor", "call", "outcome", "rows", "ms", "arguments")
_ARGUMENT_CHARS = 200


async def audit(
    *,
    tenant: str | None = None,
    actor: str | None = None,
    since: str | None = None,
    until: str | None = None,
    after: str | None = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=1_000_000))] = 100,
    follow: bool = False,
    as_json: AsJson = False,
) -> None:
    """Show the latest audit records, oldest first.

    Args:
        tenant: Only this tenant's.
        actor: Only this actor's.
        since: Only those this recent, such as 1h or 7d, or from an ISO time on.
        until: Only those before an ISO time, or older than a duration such as 1h.
        after: Print the records after this cursor, as JSON Lines, in the order they were stored. 0 is the beginning.
        limit: How many. 0 exports all of them, as JSON Lines.
        follow: Keep printing new records.
    """
    if follow and not limit and after is None:
        raise invalid("--limit 0 exports the log and ends, so it cannot --follow.", "Leave one of them out.")
    only = audit_log.Filter(tenant=tenant, actor=actor, since=_moment(since), until=_moment(until))
    async with managing() as manager:
        if after is not None and follow:
            async for record in audit_log.follow(manager, only, after):
                print(dumps(record), flush=True)
        elif after is not None:
            await _print_after(manager, only, after, limit or math.inf)
        elif limit:
            await _show_latest(manager, only, limit, follow=follow, as_json=as_json)
        else:
            async for found in audit_log.oldest_first(manager, only):
                _print_lines(found)


async def _print_after(manager: Manager, only: audit_log.Filter, cursor: str, left: float) -> None:
    has_more = True
    while has_more and left:
        records, cursor, has_more = await audit_log.read(manager, only, cursor, int(min(left, audit_log.PAGE)))
        _print_lines(records)
        left -= len(records)
    say(f"Go on with --after {cursor}")


async def _show_latest(manager: Manager, only: audit_log.Filter, limit: int, *, follow: bool, as_json: bool) -> None:
    # Taken first, so that nothing falls between the listing and the feed.
    cursor = await audit_log.latest_cursor(manager) if follow else None
    records = (await audit_log.newest(manager, only, limit)).records[::-1]
    rows = records if as_json else [_summary(record) for record in records]
    show(rows, as_json=as_json, columns=_COLUMNS, empty="No records match.")
    if cursor is None:
        return
    print(end="", flush=True)
    shown = {record["id"] for record in records}
    async for record in audit_log.follow(manager, only, cursor):
        if record["id"] not in shown:
            line = dumps(record) if as_json else "  ".join(cell(_summary(record)[name]) for name in _COLUMNS)
            print(line, flush=True)


def _print_lines(records: list[Json]) -> None:
    print("".join(f"{dumps(record)}\n" for record in records), end="", flush=True)


def _moment(text: str | None) -> datetime | None:
    if not text:
        return None
    with suppress(Failure):
        return datetime.now(UTC) - parse_duration(text)
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise invalid(
            f"{text!r} is not a duration or a time.", "Write it like 15m, 12h, 90d or 2026-03-01T09:00:00Z."
        ) from None


def _summary(record: Json) -> Json:
    return record | {
        "call": record["tool"] or record["method"],
        "outcome": record["outcome"] + (f" ({record['count']:,} times)" if record["count"] > 1 else ""),
        "ms": round(record["duration_ms"], 1),
        "arguments": cell(record["arguments"])[:_ARGUMENT_CHARS],
    }
