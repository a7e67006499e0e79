"""Accepting, reopening and cancelling."""

from dataclasses import dataclass

from app.core.change import BeforeCommit, Change, CommitStatus
from app.core.codec import Json
from app.core.errors import Code, Failure
from app.core.model import Caller
from app.features.tasks.board import Board
from app.features.tasks.rows import NO_LEASE, LockedTask

# For each verdict: the statuses that it applies to, what it sets, and its entry in the thread.
VERDICTS = {
    "accept": ({"done"}, "status = 'accepted'", "accepted"),
    "reopen": (
        {"open", "done", "accepted", "parked", "cancelled"},
        "status = 'open', expiries = 0, assignee = case when status <> 'open' then assignee end",
        "reopened",
    ),
    "cancel": ({"open", "leased", "parked", "done"}, f"status = 'cancelled', {NO_LEASE}", "cancelled"),
}


async def review(board: Board, caller: Caller, task_id: str, verdict: str, note: str | None) -> Json:
    """Whoever calls this with `cancel` must have had it confirmed."""
    async with board.locked(caller, task_id) as task:
        return await _apply(task, verdict, note)


@dataclass
class Cancellation(Change):
    board: Board
    caller: Caller
    task_id: str
    note: str | None

    def __post_init__(self) -> None:
        self.identity = [self.task_id, self.note]
        self.summary = f"Cancel {self.task_id}. Whoever holds it loses their lease."

    async def preview(self) -> Json:
        async with self.board.locked(self.caller, self.task_id) as task:
            await _check(task, "cancel")
        return {"rows_affected": 1, "task_id": self.task_id} | {
            name: task.row[name] for name in ("title", "status", "holder")
        }

    async def commit(self, expected_rows: int, before_commit: BeforeCommit) -> Json:
        async with self.board.locked(self.caller, self.task_id) as task:
            result = {"rows_affected": expected_rows, **await _apply(task, "cancel", self.note)}
            await before_commit(self.task_id, result)
        return result

    async def commit_status(self, marker: str) -> CommitStatus:
        # The lock waits for a transaction that is still under way.
        async with self.board.locked(self.caller, marker) as task:
            return "committed" if task.row["status"] == "cancelled" else "aborted"


async def _apply(task: LockedTask, verdict: str, note: str | None) -> Json:
    await _check(task, verdict)
    _, assignments, event = VERDICTS[verdict]
    row = await task.change(assignments, event=event, note=note)
    return {"task_id": row["id"], "status": row["status"]}


async def _check(task: LockedTask, verdict: str) -> None:
    row, caller = task.row, task.caller
    is_already_open = verdict == "reopen" and row["status"] == "open" and row["assignee"] is None
    if row["status"] not in VERDICTS[verdict][0] or is_already_open:
        raise Failure(Code.BLOCKED, f"You cannot {verdict} a task that is {row['status']}.", "See get_task.").about(
            "task changed"
        )
    if verdict == "reopen" and row["status"] != "done" and caller.is_agent:
        raise Failure(Code.FORBIDDEN, f"Only a person can reopen a task that is {row['status']}.", "Ask one.")
    if verdict == "accept" and await task.transaction.value(
        "select true from member where tenant_id = $1 and actor = $2 and id = any($3)",
        caller.tenant.id,
        row["completed_by"],
        {caller.member_id, *caller.seen_by},
    ):
        raise Failure(Code.FORBIDDEN, "Nobody accepts their own work.", "Ask another member to review it.")
