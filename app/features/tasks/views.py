"""Reading tasks, in answers that fit a size."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args
from uuid import UUID

import orjson

from app.core.codec import Json
from app.core.errors import invalid, not_found
from app.core.names import fold
from app.features.tasks.rows import expire_leases, no_such_task
from app.store.control import Control, Row

Status = Literal["open", "leased", "parked", "done", "accepted", "cancelled"]

STATUSES = get_args(Status)
_SUMMARY = "id as task_id, title, status, priority, assignee, holder, expires_at, nullif(waiting_on, 0) as waiting_on"
_MAX_EVENTS = 200
_FRAME_BYTES = 200
_NEWEST = 2**63 - 1


async def listing(
    control: Control,
    tenant_id: UUID,
    max_bytes: int,
    *,
    status: str | None = None,
    assignee: str | None = None,
    holder: str | None = None,
    limit: int = 50,
    cursor: str | None = None,
) -> Json:
    """Newest first."""
    await expire_leases(control, tenant_id)
    statuses = [each for each in ([status] if status else STATUSES) if each == "leased" or not holder]
    # Not `$4 is null or ...`, whose generic plan would read every finished task.
    by_assignee = "assignee = $4" if assignee else "$4::text is null"
    rows = await control.fetch(
        f"""select found.* from unnest($2::text[]) wanted, lateral (
                select number, {_SUMMARY} from task
                where tenant_id = $1 and status = wanted and number < $3
                  and {by_assignee} and ($5::text is null or holder = $5)
                order by number desc limit $6) found
            order by number desc limit $6""",
        tenant_id,
        statuses,
        _position(cursor),
        fold(assignee) if assignee else None,
        fold(holder) if holder else None,
        limit + 1,
    )
    tasks = _fitting((_present(row, "number") for row in rows[:limit]), max_bytes - _FRAME_BYTES)
    return {"tasks": tasks} | ({"cursor": str(rows[len(tasks) - 1]["number"])} if len(tasks) < len(rows) else {})


async def detail(control: Control, tenant_id: UUID, task_id: str, max_bytes: int, cursor: str | None = None) -> Json:
    """The thread's latest entries come first in the budget, then artifacts' content."""
    await expire_leases(control, tenant_id)
    key = tenant_id, task_id.strip()
    async with control.transaction() as snapshot:
        await snapshot.fetch("set transaction isolation level repeatable read")
        row = await snapshot.row(
            f"""select {_SUMMARY}, nullif(description, '') as description, key, created_by, created_at, completed_by,
                       nullif(array(select depends_on from task_dependency where tenant_id = $1 and task_id = $2),
                              '{{}}') as depends_on,
                       (select (array_agg(jws order by sequence desc))[1] from receipt
                        where tenant_id = $1 and task_id = $2) as receipt
                from task where tenant_id = $1 and id = $2""",
            *key,
        )
        if row is None:
            raise no_such_task(task_id)
        events = await snapshot.fetch(
            """select id, time, actor, event, note from task_event
               where tenant_id = $1 and task_id = $2 and id < $3 order by id desc limit $4""",
            *key,
            _position(cursor),
            _MAX_EVENTS + 1,
        )
        attached = await _artifacts(snapshot, key)

    task = _present(row) | {"artifacts": [_present(each, "content") for each in attached]}
    thread = _fitting((_present(each, "id") for each in events[:_MAX_EVENTS]), max_bytes - _size(task) - _FRAME_BYTES)
    task |= {"thread": thread[::-1]} | (
        {"cursor": str(events[len(thread) - 1]["id"])} if len(thread) < len(events) else {}
    )
    room = max_bytes - _size(task)
    for shown, stored in zip(task["artifacts"], attached, strict=True):
        if stored["content"] is not None and (size := _size({"content": stored["content"]})) <= room:
            shown["content"], room = stored["content"], room - size
    return task


async def artifact(control: Control, tenant_id: UUID, task_id: str, number: int) -> Json:
    for row in await _artifacts(control, (tenant_id, task_id.strip()), number):
        return _present(row)
    raise not_found("artifact", number, "get_task lists a task's artifacts.")


async def _artifacts(control: Control, key: tuple[UUID, str], number: int | None = None) -> Sequence[Row]:
    return await control.fetch(
        """select number, name, sha256, url, octet_length(content) as bytes, added_by, content from task_artifact
           where tenant_id = $1 and task_id = $2 and ($3::integer is null or number = $3) order by number""",
        *key,
        number,
    )


def _present(row: Row, *hidden: str) -> Json:
    return {name: value for name, value in row.items() if value is not None and name not in hidden}


def _size(value: Json) -> int:
    return len(orjson.dumps(value)) + 1


def _fitting(entries: Iterable[Json], room: int) -> list[Json]:
    """Always at least one, so that paging gets somewhere."""
    kept: list[Json] = []
    for entry in entries:
        if (room := room - _size(entry)) < 0 and kept:
            break
        kept.append(entry)
    return kept


def _position(cursor: str | None) -> int:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise invalid("The cursor is not one that this server gave out.", "Ask again without it.").about("bad cursor")
    return int(cursor) if cursor else _NEWEST
