"""Searching the audit log."""

import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import cycle
from typing import NamedTuple
from uuid import UUID

import orjson

from app.core.audit import MAX_ARGUMENT_CHARS, AuditRecord, cut
from app.core.codec import Json, dumps
from app.store.control import Control, Row

PAGE = 5000
# A record can be as large as a message, so one query also stops at this many bytes of arguments.
PAGE_BYTES = 1_000_000
# A partial index's own condition, which a parameter cannot prove.
_FAILED = "outcome <> 'ok'"
_COMPARISONS = {"since": "time >=", "until": "time <"}

Position = tuple[datetime, int]
_START: Position = datetime.min.replace(tzinfo=UTC), 0
_END: Position = datetime.max.replace(tzinfo=UTC), 0


@dataclass(frozen=True)
class Filter:
    tenant: str | None = None
    tenant_id: UUID | None = None
    """Leaves out a removed tenant that had the same name."""
    actor: str | None = None
    tool: str | None = None
    outcome: str | None = None
    credential: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    """A record at exactly this time is left out."""


class Found(NamedTuple):
    records: list[Json]
    rest: Position | None
    """Where to go on from, unless the search reached the end."""


async def newest(
    control: Control,
    only: Filter,
    limit: int,
    before: Position | None = None,
    timeout: float = math.inf,
    *,
    cut_arguments: bool = False,
) -> Found:
    """Up to `limit` matches, or those found in about `timeout` seconds.

    Two filters may each match millions of records and together none, which no index here can tell.
    """
    deadline, records = time.monotonic() + timeout, list[Json]()
    rest: Position | None = min(before or _END, (only.until, 0) if only.until else _END)
    while rest:
        for index in _indexes(only):
            found, rest = await _stretch(control, only, index, rest, limit + 1 - len(records), newest_first=True)
            records += map(_cut, found) if cut_arguments else found
            if len(records) > limit:
                return Found(records[:limit], _position(records[limit - 1]))
            if not rest or (only.since and rest[0] < only.since):
                return Found(records, None)
        if time.monotonic() > deadline:
            break
    return Found(records, rest)


async def failed_sign_ins(control: Control, only: Filter, limit: int) -> list[Json]:
    matches, values = conditions(only)
    sql = f"select * from audit where {matches} and method = 'authenticate' order by time desc limit $1"
    return [to_json(row) for row in await control.fetch(sql, limit, *values)]


async def oldest_first(control: Control, only: Filter, at_once: int = PAGE) -> AsyncIterator[list[Json]]:
    """Every match, however many, in constant memory."""
    rest: Position | None = (only.since, 0) if only.since else _START
    indexes = cycle(_indexes(only))
    while rest and not (only.until and rest[0] >= only.until):
        found, rest = await _stretch(control, only, next(indexes), rest, at_once, newest_first=False)
        yield found


def _indexes(only: Filter) -> list[tuple[str, ...]]:
    """The leading columns of each index that suits the filter. A search reads from them in turn, so the rarest sets
    its pace. The actor's comes first because it spans tenants, and a search must not stop at another's record."""
    indexes: list[tuple[str, ...]] = [("actor",)] if only.actor else []
    if not only.tenant:
        return indexes or [()]
    narrow = {"tool": only.tool, "outcome": only.outcome != "ok" and only.outcome}
    own: list[tuple[str, ...]] = [("tenant", name) for name, value in narrow.items() if value]
    return indexes + (own or [("tenant",)])


async def _stretch(
    control: Control, only: Filter, index: tuple[str, ...], past: Position, limit: int, *, newest_first: bool
) -> Found:
    """The matches among an index's next few thousand entries.

    The planner's estimates mislead it for a rare value or one that is no longer in use, so it is left no choice: the
    index's last key is given as a range, whose order only that index has, and the size is hidden from it.
    """
    matches, values = conditions(only)
    beyond, within, direction = ("<", ">=", "desc") if newest_first else (">", "<=", "asc")
    key = {name: f"${at}" for at, name in enumerate(index, len(values) + 4)}
    bounds = [f"{name} {within if name == index[-1] else '='} {place}" for name, place in key.items()]
    cursor = {name: key[name] for name in index[-1:]} | {"time": f"${len(values) + 2}", "id": f"${len(values) + 3}"}
    bounds.append(f"({', '.join(cursor)}) {beyond} ({', '.join(cursor.values())})")
    if "outcome" in index:
        bounds.append(_FAILED)
    order = ", ".join(f"{name} {direction}" for name in cursor)
    rows = await control.fetch(
        f"""select * from (
                select *, {matches} as is_match,
                       row_number() over so_far = {PAGE} as is_last,
                       coalesce(sum(octet_length(arguments)) filter (where {matches}) over so_far, 0) as bytes
                from audit where {" and ".join(bounds)}
                window so_far as (order by {order} rows unbounded preceding)
                order by {order} limit (select {PAGE})) stretch
            where (is_match or is_last) and bytes - coalesce(octet_length(arguments), 0) < {PAGE_BYTES}
            order by {order} limit $1""",
        limit,
        *values,
        *past,
        *(getattr(only, name) for name in index),
    )
    has_more = len(rows) == limit or (rows and (rows[-1]["is_last"] or rows[-1]["bytes"] >= PAGE_BYTES))
    return Found([to_json(row) for row in rows if row["is_match"]], _position(rows[-1]) if has_more else None)


def _cut(record: Json) -> Json:
    text = dumps(record["arguments"])
    return record | {"arguments": orjson.Fragment(cut(text))} if len(text) > 2 * MAX_ARGUMENT_CHARS else record


def _position(record: Json | Row) -> Position:
    return record["time"], record["id"]


def conditions(only: Filter) -> tuple[str, list[object]]:
    """SQL and its values, from $2 on."""
    given = {name: value for name, value in vars(only).items() if value is not None}
    each = [f"{_COMPARISONS.get(name, f'{name} =')} ${at}" for at, name in enumerate(given, 2)]
    return " and ".join(each) or "true", list(given.values())


def to_json(row: Row) -> Json:
    record = {name: row[name] for name in ("id", *AuditRecord._fields) if name != "tenant_id"}
    record["arguments"] = row["arguments"] and orjson.Fragment(row["arguments"])
    return record
