"""The audit log's partitions, each a span of days. Dropping one costs the same however many records it has."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

import asyncpg

from app.store.control import Control

_AHEAD = timedelta(days=2)
_USUAL_DAYS = 30
_MOST_PARTITIONS = 60
_DELETED_AT_ONCE = 5000
# Records are inserted behind whoever waits for a lock on the log, and a backup can hold it for hours.
_BRIEF_LOCKS = "set local lock_timeout = '100ms'; set local timezone = 'UTC'; set local datestyle = 'ISO'"
_PARTITIONS = """
select c.oid::regclass::text as name,
       (regexp_match(bound, 'FROM [(]''(.*?)''[)]'))[1]::timestamptz as start,
       (regexp_match(bound, 'TO [(]''(.*?)''[)]'))[1]::timestamptz as finish
from pg_inherits join pg_class c on c.oid = inhrelid, pg_get_expr(c.relpartbound, c.oid) bound
where inhparent = 'audit'::regclass
"""


class _Partition(NamedTuple):
    name: str
    start: datetime | None
    finish: datetime | None
    """None for the default partition, which takes whatever no other does."""


async def maintain(control: Control, retention_days: int) -> None:
    """Adds the coming partitions, and removes what is older than `retention_days`, unless that is 0."""
    span = timedelta(days=max(1, retention_days // _MOST_PARTITIONS) if retention_days else _USUAL_DAYS)
    with suppress(asyncpg.LockNotAvailableError):
        async with control.transaction() as transaction:
            if not await transaction.try_lock("audit"):
                return
            await transaction.script(_BRIEF_LOCKS)
            partitions = [_Partition(*row) for row in await transaction.fetch(_PARTITIONS)]
            now = await transaction.value("select now()")
            await _add_next(transaction, partitions, now, span)
        if not retention_days:
            return
        cutoff = now - timedelta(days=retention_days)
        for name, start, finish in partitions:
            if finish and finish <= cutoff:
                async with control.transaction() as transaction:
                    await transaction.script(f"{_BRIEF_LOCKS}; drop table if exists {name}")
            elif not (start and finish and finish - start <= span):
                await _delete_before(control, name, cutoff)


async def _add_next(transaction: Control, partitions: list[_Partition], now: datetime, span: timedelta) -> None:
    """After a long stop, the rest of the day goes to the default partition, which may hold some of it already."""
    tomorrow = (now + timedelta(days=1)).replace(hour=0, minute=0, second=0, microsecond=0)
    start = max([tomorrow, *(each.finish for each in partitions if each.finish)])
    if start > now + _AHEAD or await transaction.value(
        "select true from audit_other where time >= $1 and time < $2 limit 1", start, start + span
    ):
        return
    name = f"audit_{start:%Y%m%d}"
    # CREATE TABLE ... PARTITION OF would stop inserts while it runs.
    await transaction.script(
        f"""create table {name} (like audit including defaults);
            alter table audit attach partition {name} for values from ('{start}') to ('{start + span}')"""
    )


async def _delete_before(control: Control, partition: str, cutoff: datetime) -> None:
    """For a partition that was made for a longer retention, and would outlast this one by too much."""
    delete = f"""with gone as (
                     delete from {partition} where ctid = any(array(
                         select ctid from {partition} where time < $1 order by time limit $2))
                     returning 1)
                 select count(*) from gone"""
    with suppress(asyncpg.UndefinedTableError):  # Another process has dropped it.
        while await control.value(delete, cutoff, _DELETED_AT_ONCE):
            pass
