"""The audit log as a feed: in the order of its ids, so that a reader can resume with no record missed or repeated.

Ids commit out of order, so a cursor passes a gap only once nothing can fill it. An insert locks `audit` before it
draws an id, ids are drawn in order, and the lock outlasts the commit. So whoever could still fill a gap below a
visible record holds that lock now, and when those transactions have ended, the gap is there for good.
"""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from app.core.codec import Json
from app.core.errors import invalid
from app.store import audit
from app.store.control import Control

_WAIT_SECONDS = 1
_FIRST_PAUSE_SECONDS, _POLL_SECONDS = 0.005, 0.5
# About what a record takes besides its arguments.
_RECORD_BYTES = 500
_STRETCH = f"""
select coalesce(max(id), $1) as last, coalesce(max(id) filter (where id = $1 + place), $1) as last_before_gap,
       count(*) = {audit.PAGE} as is_full
from (select id, row_number() over (order by id) as place
      from (select id from audit where id > $1::bigint order by id limit {audit.PAGE}) ids) numbered
"""
# A standby cannot see its primary's locks, so there it is as if a writer never ended.
_WRITERS = """
select virtualtransaction from pg_locks
where relation = 'audit'::regclass and mode = 'RowExclusiveLock' and granted
  and database = (select oid from pg_database where datname = current_database())
union all select 'primary' where pg_is_in_recovery()
"""
_LAST_DRAWN = """
select coalesce(pg_sequence_last_value(seqrelid), seqstart - 1) from pg_sequence
where seqrelid = pg_get_serial_sequence('audit', 'id')::regclass
"""


class Page(NamedTuple):
    records: list[Json]
    cursor: str
    has_more: bool
    """Whether to ask again at once. A page can be empty and still have more after it."""


async def read(control: Control, only: audit.Filter, after: str | None, limit: int) -> Page:
    """Up to `limit` matches among the next few thousand records."""
    if limit < 1:
        raise invalid("A page holds at least one record.", "Give a limit of 1 or more.")
    start = _id_of(after)
    [(end, last_before_gap, has_more)] = await control.fetch(_STRETCH, start)
    if end == start and start > await control.value(_LAST_DRAWN):
        raise invalid(
            "That cursor is past the end of the audit log.",
            "It is from another deployment, or from after the backup that was restored. Start again from 0.",
        )
    if end != last_before_gap and not await _writers_end(control, _WAIT_SECONDS):
        end, has_more = last_before_gap, False
    if end == start:
        return Page([], str(start), False)
    matches, values = audit.conditions(only)
    # OFFSET keeps the filter from the planner, which might choose an index that has no bound on ids.
    rows = await control.fetch(
        f"""select * from (
                select *, sum(size) over (order by id rows unbounded preceding) as bytes
                from (select *, {_RECORD_BYTES} + coalesce(octet_length(arguments), 0) as size from audit
                      where id > ${len(values) + 2} and id <= ${len(values) + 3} order by id offset 0) stretch
                where {matches} order by id limit $1) found
            where bytes - size < {audit.PAGE_BYTES} order by id""",
        min(limit, audit.PAGE),
        *values,
        start,
        end,
    )
    if rows and rows[-1]["id"] < end and (len(rows) == limit or rows[-1]["bytes"] >= audit.PAGE_BYTES):
        end, has_more = rows[-1]["id"], True
    return Page([audit.to_json(row) | {"cursor": str(row["id"])} for row in rows], str(end), has_more)


async def latest_cursor(control: Control) -> str:
    """Every record up to it can be seen by now, however long that took."""
    last = await control.value("select coalesce(max(id), 0) from audit")
    await _writers_end(control, math.inf)
    return str(last)


async def follow(control: Control, only: audit.Filter, after: str) -> AsyncIterator[Json]:
    while True:
        records, after, has_more = await read(control, only, after, audit.PAGE)
        for record in records:
            yield record
        if not has_more:
            await asyncio.sleep(_POLL_SECONDS)


async def _writers_end(control: Control, timeout: float) -> bool:
    """Waits for the transactions that are writing to the log now, and not for any that start later."""
    deadline, pause = time.monotonic() + timeout, _FIRST_PAUSE_SECONDS
    writers = await _writers(control)
    while writers and (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(pause, left))
        pause = min(2 * pause, _POLL_SECONDS)
        writers &= await _writers(control)
    return not writers


async def _writers(control: Control) -> set[str]:
    return {row[0] for row in await control.fetch(_WRITERS)}


def _id_of(cursor: str | None) -> int:
    if cursor is not None and not re.fullmatch("[0-9]{1,18}", cursor):
        raise invalid("That is not a cursor of the audit log.", "Give the last one that you got, or 0 to start.")
    return int(cursor or 0)
