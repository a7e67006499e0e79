"""Calls, errors and latency over time, summed from the audit log."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from app.core.audit import SUCCESSES
from app.store.control import Control, Row

Grain = Literal["minute", "hour", "day"]

_STEP = 50_000
_KEPT = "(values ('minute', interval '2 hours'), ('hour', '2 days'), ('day', '32 days')) kept (grain, span)"
_SETTLE = "10 seconds"
# A write's `started` record is followed by one with its outcome.
_CALLS = f"""
select id, tenant_id, time, actor, coalesce(case when method = 'tools/call' then tool end, method) as tool,
       count as calls, count * (outcome not in {SUCCESSES})::integer as errors, duration_ms
from audit where method in ('tools/call', 'resources/read', 'prompts/get') and outcome <> 'started'"""
_ADD = f"""
with minutes as (
    select tenant_id, date_trunc('minute', time) as minute, actor, tool,
           sum(calls) as calls, sum(errors) as errors, sum(duration_ms) as total_ms, max(duration_ms) as max_ms
    from ({_CALLS}) calls where id > $1 and id <= $2 group by 1, 2, 3, 4)
insert into usage as old
select tenant_id, grain, date_trunc(grain, minute, 'UTC'), actor, tool,
       sum(calls), sum(errors), sum(total_ms), max(max_ms)
from minutes join {_KEPT} on minute > now() - span group by 1, 2, 3, 4, 5
on conflict (tenant_id, grain, period, actor, tool) do update
set calls = old.calls + excluded.calls, errors = old.errors + excluded.errors,
    total_ms = old.total_ms + excluded.total_ms, max_ms = greatest(old.max_ms, excluded.max_ms)"""
_TOTALS = f"""
with recent as materialized (
    select * from ({_CALLS}) calls where id > (select summed_id from usage_progress) order by id desc limit {_STEP}),
every_call as (
    select period, actor, tool, calls, errors, total_ms, max_ms from usage
    where tenant_id = $1 and grain = $2 and period >= $3
    union all
    select date_trunc($2, time, 'UTC'), actor, tool, calls, errors, duration_ms, duration_ms from recent
    where tenant_id = $1 and time >= $3)
select period, actor, tool, coalesce(sum(calls), 0)::bigint as calls, coalesce(sum(errors), 0)::bigint as errors,
       sum(total_ms) / sum(calls)::float8 as mean_ms, max(max_ms) as max_ms
from every_call where actor = coalesce($4, actor) and tool = coalesce($5, tool)
group by grouping sets (period, actor, tool, ()) order by calls desc"""


async def roll_up(control: Control) -> None:
    while await _step(control):
        pass


async def totals(
    control: Control, tenant_id: UUID, grain: Grain, since: datetime, actor: str | None, tool: str | None
) -> list[Row]:
    """A row for each period, each actor and each tool, and one that names none and has the sum."""
    return await control.fetch(_TOTALS, tenant_id, grain, since, actor, tool)


async def expire(control: Control) -> None:
    await control.fetch(f"delete from usage using {_KEPT} where usage.grain = kept.grain and period < now() - span")


async def _step(control: Control) -> bool:
    """Returns whether there is more to sum."""
    async with control.transaction() as transaction:
        progress = await transaction.row(
            f"""select seen_id, (select min(id) - 1 from audit where id > summed_id) as start from usage_progress
                where seen_at < now() - interval '{_SETTLE}' for update skip locked"""
        )
        if progress is None or progress["start"] is None:
            return False
        end = min(progress["start"] + _STEP, progress["seen_id"])
        await transaction.fetch(_ADD, progress["start"], end)
        await transaction.fetch("update usage_progress set summed_id = $1", end)
        if is_caught_up := end == progress["seen_id"]:
            await transaction.fetch(
                "update usage_progress set seen_id = coalesce((select max(id) from audit), seen_id), seen_at = now()"
            )
        return not is_caught_up
