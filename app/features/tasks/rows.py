"""One task's row, locked for a transaction, and the steps that every change to it shares."""

import hmac
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from app.core.errors import Code, Failure, not_found
from app.core.model import Caller
from app.store import tokens
from app.store.control import Control, Row

MAX_EXPIRIES = 3
FINISHED = ("done", "accepted")
NO_LEASE = "holder = null, lease_digest = null, expires_at = null"

_EXPIRE = f"""
with due as (
    select tenant_id, id, holder from task
    where status = 'leased' and expires_at <= now() and ($1::uuid is null or tenant_id = $1)
    limit 1000 for no key update skip locked),
returned as (
    update task t set {NO_LEASE}, expiries = expiries + 1,
                      status = case when expiries + 1 < {MAX_EXPIRIES} then 'open' else 'parked' end
    from due where (t.tenant_id, t.id) = (due.tenant_id, due.id) returning due.*, t.status)
insert into task_event (tenant_id, task_id, actor, event)
select tenant_id, id, holder, case status when 'open' then 'expired' else 'parked' end from returned"""


async def expire_leases(control: Control, tenant_id: UUID | None = None) -> None:
    await control.fetch(_EXPIRE, tenant_id)


def no_such_task(task_id: str) -> Failure:
    return not_found("task", task_id, "list_tasks shows what there is.")


@dataclass
class LockedTask:
    transaction: Control
    caller: Caller
    row: Row

    @classmethod
    async def lock(cls, transaction: Control, caller: Caller, task_id: str) -> Self:
        # The clock is read outside the subquery, and so after any wait for the lock.
        row = await transaction.row(
            """select *, clock_timestamp() as now
               from (select * from task where tenant_id = $1 and id = $2 for update) locked""",
            caller.tenant.id,
            task_id.strip(),
        )
        if row is None:
            raise no_such_task(task_id)
        return cls(transaction, caller, row)

    @property
    def key(self) -> tuple[UUID, str]:
        return self.row["tenant_id"], self.row["id"]

    def fence(self, lease: str) -> None:
        row = self.row
        is_current = hmac.compare_digest(row["lease_digest"] or b"", tokens.digest(lease.strip()))
        if not (is_current and row["holder"] == self.caller.actor and row["expires_at"] > row["now"]):
            raise Failure(
                Code.LEASE_LOST,
                "That lease is not yours, or it ended by expiry, handoff, completion or cancellation. Nothing changed.",
                "Stop working on the task. get_task shows where it stands.",
            ).about("lost lease")

    async def change(self, assignments: str, *values: Any, event: str | None, note: str | None = None) -> Row:
        """Update the row and add to its thread. `assignments` refers to `values` as $6, $7..."""
        [row] = await self.transaction.fetch(
            f"""with logged as (insert into task_event (tenant_id, task_id, actor, event, note)
                                select $1, $2, $3, $4, $5 where $4::text is not null)
                update task set {assignments} where tenant_id = $1 and id = $2 returning *""",
            *self.key,
            self.caller.actor,
            event,
            note,
            *values,
        )
        if (was_finished := self.row["status"] in FINISHED) != (row["status"] in FINISHED):
            await self._tell_dependents(1 if was_finished else -1)
        return row

    async def _tell_dependents(self, difference: int) -> None:
        await self.transaction.fetch(
            """update task set waiting_on = waiting_on + $3 where tenant_id = $1 and id = any(array(
                   select id from task where tenant_id = $1 and id = any(array(
                       select task_id from task_dependency where tenant_id = $1 and depends_on = $2))
                   order by number for no key update))""",
            *self.key,
            difference,
        )
