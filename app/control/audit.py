"""The audit log: group commit, search and retention."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

import orjson

from app.control.database import Control, Row
from app.core.audit import AuditRecord
from app.core.batch import Batcher
from app.core.codec import Json

_TYPES = {"time": "timestamptz", "tenant_id": "uuid", "rows": "bigint", "duration_ms": "float8"}
_ARRAYS = (f"${at}::{_TYPES.get(name, 'text')}[]" for at, name in enumerate(AuditRecord._fields, 1))
_INSERT = f"insert into audit ({', '.join(AuditRecord._fields)}) select * from unnest({', '.join(_ARRAYS)})"
_PAGE = 5000
_POLL_SECONDS = 0.5
# Processes commit their ids out of order, by less than this.
_OVERLAP_SECONDS = 10

Position = tuple[datetime, int]


class AuditWriter:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._batcher = Batcher(self._insert)

    def record(self, record: AuditRecord) -> Awaitable[None]:
        return self._batcher.submit(record)

    async def drain(self) -> None:
        await self._batcher.drain()

    async def _insert(self, records: Sequence[AuditRecord]) -> None:
        await self._control.fetch(_INSERT, *zip(*records, strict=True))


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


async def newest(control: Control, only: Filter, limit: int, before: Position | None = None) -> list[Json]:
    return await _page(control, only, limit, before, newest_first=True)


async def failed_sign_ins(control: Control, only: Filter, limit: int) -> list[Json]:
    matches, values = _conditions(only)
    sql = f"select * from audit where {matches} and method = 'authenticate' order by time desc limit $1"
    return [_to_json(row) for row in await control.fetch(sql, limit, *values)]


async def oldest_first(control: Control, only: Filter) -> AsyncIterator[Json]:
    """Every match, however many, in constant memory."""
    after = None
    while page := await _page(control, only, _PAGE, after, newest_first=False):
        for record in page:
            yield record
        after = page[-1]["time"], page[-1]["id"]


async def follow(control: Control, only: Filter, shown: Sequence[Json]) -> AsyncIterator[Json]:
    """Records as they arrive, after those already shown.

    It goes by id, because `time` is when a call began, which may be long before its record arrives.
    """
    seen = {record["id"] for record in shown}
    floor = min(seen, default=0)
    marks: deque[tuple[float, int]] = deque()
    matches, values = _conditions(only)
    above_floor = f"select id from audit where id > $1 and {matches}"
    while True:
        now = time.monotonic()
        highest = await control.value("select coalesce(max(id), 0) from audit")
        recent = {row["id"] for row in await control.fetch(above_floor, floor, *values)}
        for row in await control.fetch("select * from audit where id = any($1) order by id", recent - seen):
            yield _to_json(row)
        seen = recent
        marks.append((time.monotonic(), highest))
        while marks[0][0] < now - _OVERLAP_SECONDS:
            floor = max(floor, marks.popleft()[1])
        await asyncio.sleep(_POLL_SECONDS)


async def expire(control: Control, days: int) -> None:
    while await control.value(
        """with gone as (
               delete from audit where ctid = any(array(
                   select ctid from audit where time < now() - make_interval(days => $1) order by time limit $2))
               returning 1)
           select count(*) from gone""",
        *(days, _PAGE),
    ):
        pass


async def _page(control: Control, only: Filter, limit: int, past: Position | None, *, newest_first: bool) -> list[Json]:
    matches, values = _conditions(only)
    if past:
        matches += f" and (time, id) {'<' if newest_first else '>'} (${len(values) + 2}, ${len(values) + 3})"
    order = "time desc, id desc" if newest_first else "time, id"
    rows = await control.fetch(
        f"select * from audit where {matches} order by {order} limit $1", limit, *values, *(past or ())
    )
    return [_to_json(row) for row in rows]


def _conditions(only: Filter) -> tuple[str, list[object]]:
    """SQL and its values, from $2 on. Only the filters in use appear, so that each combination gets its own index."""
    given = {name: value for name, value in vars(only).items() if value is not None}
    conditions = [f"time >= ${at}" if name == "since" else f"{name} = ${at}" for at, name in enumerate(given, 2)]
    if only.outcome not in {None, "ok"}:
        conditions.append("outcome <> 'ok'")  # The partial index's own condition, which a parameter cannot prove.
    return " and ".join(conditions) or "true", list(given.values())


def _to_json(row: Row) -> Json:
    record = dict(row)
    del record["tenant_id"]
    record["arguments"] = row["arguments"] and orjson.Fragment(row["arguments"])
    return record
