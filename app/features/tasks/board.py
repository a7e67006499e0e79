"""Everything that changes a task. Each method is one transaction, on the database's clock."""

import math
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from app.core.codec import Json
from app.core.errors import Code, Failure, invalid, not_found
from app.core.model import Caller
from app.features.tasks import artifacts, receipts
from app.features.tasks.rows import FINISHED, NO_LEASE, LockedTask, expire_leases, no_such_task
from app.store import members, tokens
from app.store.control import Control
from app.store.signing_keys import Signer

_READY = "tenant_id = $1 and status = 'open' and waiting_on = 0"
_QUEUE = f"""(select id, priority, number from task where {_READY} and coalesce(assignee, '') = {{}}
              order by priority desc, number limit 1000)"""
# `is true` keeps the recheck on the primary key, whatever the statistics say.
# The two queues are merged before anything is locked, since a locked task is hidden from every other claim.
_NEXT = f"""
select free.* from ({_QUEUE.format("''")} union all {_QUEUE.format("$2")} order by priority desc, number) best,
lateral (select * from task where tenant_id = $1 and id = best.id
                              and (status = 'open' and waiting_on = 0 and coalesce(assignee, $2) = $2) is true
         for no key update skip locked) free
limit 1"""
_EXTEND = "expires_at = clock_timestamp() + make_interval(secs => {})"


class Board:
    def __init__(self, control: Control) -> None:
        self.control = control
        self._signer = Signer(control, "receipt")

    async def create(
        self,
        caller: Caller,
        title: str,
        description: str | None,
        priority: int,
        depends_on: Sequence[str] | None,
        assignee: str | None,
        key: str | None,
    ) -> Json:
        tenant_id, task_id, needed = caller.tenant.id, f"task_{secrets.token_hex(6)}", set(depends_on or ())
        async with self.control.transaction() as transaction:
            unfinished = await _count_unfinished(transaction, caller, needed) if needed else 0
            is_created = await transaction.value(
                """with made as (
                       insert into task (tenant_id, id, key, title, description, priority, assignee, waiting_on,
                                         created_by)
                       values ($1, $2, $3, $4, $5, $6, $7, $8, $9)
                       on conflict (tenant_id, key) where key is not null do nothing returning id),
                   linked as (insert into task_dependency select $1, id, unnest($10::text[]) from made)
                   insert into task_event (tenant_id, task_id, actor, event) select $1, id, $9, 'created' from made
                   returning true""",
                tenant_id,
                task_id,
                key or None,
                _filled("title", title),
                description or "",
                priority,
                await _member(transaction, caller, assignee),
                unfinished,
                caller.actor,
                needed,
            )
            if not is_created:
                task_id = await transaction.value(
                    "select id from task where tenant_id = $1 and key = $2", tenant_id, key
                )
        return {"task_id": task_id, "created": bool(is_created)}

    async def claim(self, caller: Caller, task_id: str | None, lease_seconds: int) -> Json:
        await expire_leases(self.control, caller.tenant.id)
        lease = tokens.new_secret("gpl")
        async with self.control.transaction() as transaction:
            if task_id:
                task = await LockedTask.lock(transaction, caller, task_id)
                _check_claimable(task)
            elif row := await transaction.row(_NEXT, caller.tenant.id, caller.actor):
                task = LockedTask(transaction, caller, row)
            else:
                hint = "Try again later. list_tasks shows what is held or waiting."
                raise Failure(Code.NOT_FOUND, "No task is ready for you.", hint).about("no ready task")
            row = await task.change(
                f"""status = 'leased', holder = $3, lease_digest = $6, lease_seconds = $7,
                    claimed_at = clock_timestamp(), {_EXTEND.format("$7::integer")}""",
                tokens.digest(lease),
                lease_seconds,
                event="claimed",
            )
        return {"task_id": row["id"], "lease": lease, "expires_at": row["expires_at"], "title": row["title"]}

    async def renew(self, caller: Caller, task_id: str, lease: str, note: str | None) -> Json:
        async with self._held(caller, task_id, lease) as task:
            row = await task.change(_EXTEND.format("lease_seconds"), event="noted" if note else None, note=note)
        return {"task_id": row["id"], "expires_at": row["expires_at"]}

    async def add_artifact(
        self, caller: Caller, task_id: str, lease: str, name: str, content: str | None, url: str | None
    ) -> Json:
        async with self._held(caller, task_id, lease) as task:
            return await artifacts.add(task, _filled("name", name), content, url)

    async def hand_off(self, caller: Caller, task_id: str, lease: str, note: str, to: str | None) -> Json:
        async with self._held(caller, task_id, lease) as task:
            assignee = await _member(task.transaction, caller, to)
            row = await task.change(
                f"status = 'open', assignee = $6, expiries = 0, {NO_LEASE}",
                assignee,
                event=f"handed to {assignee or 'the queue'}",
                note=_filled("note", note),
            )
        return {"task_id": row["id"], "status": row["status"], "assignee": assignee}

    async def complete(self, caller: Caller, task_id: str, lease: str, summary: str) -> Json:
        key, lease_digest = await self._signer.key(), tokens.digest(lease.strip())
        async with self.locked(caller, task_id) as task:
            if not (receipt := await receipts.already_issued(task, lease_digest)):
                task.fence(lease)
                assignments = f"status = 'done', completed_by = $3, {NO_LEASE}"
                await task.change(assignments, event="completed", note=_filled("summary", summary))
                receipt = await receipts.issue(task, lease_digest, summary, key)
        return {"task_id": task.row["id"], "receipt": receipt}

    @asynccontextmanager
    async def locked(self, caller: Caller, task_id: str) -> AsyncIterator[LockedTask]:
        async with self.control.transaction() as transaction:
            yield await LockedTask.lock(transaction, caller, task_id)

    @asynccontextmanager
    async def _held(self, caller: Caller, task_id: str, lease: str) -> AsyncIterator[LockedTask]:
        async with self.locked(caller, task_id) as task:
            task.fence(lease)
            yield task


async def _count_unfinished(transaction: Control, caller: Caller, task_ids: set[str]) -> int:
    """The count holds until the transaction ends: this lock keeps LockedTask.lock out, and lets claims by."""
    sql = "select id, status from task where tenant_id = $1 and id = any($2)"
    await transaction.fetch(f"{sql} order by number for key share", caller.tenant.id, task_ids)
    found = await transaction.fetch(sql, caller.tenant.id, task_ids)
    if missing := task_ids - {row["id"] for row in found}:
        raise no_such_task(min(missing))
    return sum(row["status"] not in FINISHED for row in found)


def _check_claimable(task: LockedTask) -> None:
    row = task.row
    if row["status"] == "leased":
        raise Failure(
            Code.LEASE_HELD,
            f"{row['holder']} holds this task.",
            "Do not work on it. Claim without task_id to get another.",
            holder=row["holder"],
            retry_after_seconds=max(1, math.ceil((row["expires_at"] - row["now"]).total_seconds())),
        )
    if row["status"] != "open":
        hint = "A person can reopen it with review_task. Claim another."
        raise Failure(Code.BLOCKED, f"This task is {row['status']}.", hint, status=row["status"])
    if row["waiting_on"]:
        raise Failure(Code.BLOCKED, "This task depends on others that are not done.", "get_task lists them.").about(
            "task waits"
        )
    if row["assignee"] not in {None, task.caller.actor}:
        raise Failure(Code.FORBIDDEN, f"This task is assigned to {row['assignee']}.", "Claim another.")


async def _member(control: Control, caller: Caller, actor: str | None) -> str | None:
    if not actor:
        return None
    if not (member := await members.get(control, caller.tenant.id, actor)):
        hint = "Give the actor that their whoami shows, or leave it out to let anyone take the task."
        raise not_found("member", actor, hint)
    return str(member["actor"])


def _filled(name: str, text: str) -> str:
    if not text.strip():
        raise invalid(f"{name} is empty.", "Write something that the next reader can use.")
    return text
