"""The nine things that a member can do with tasks. MCP, the CLI and the console all go through these."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from app.core.change import CONFIRM
from app.core.codec import Json
from app.core.errors import Code, Failure
from app.core.model import Caller, Scope
from app.core.parameters import Parameter, check_arguments
from app.features.tasks import views
from app.features.tasks.artifacts import MAX_ARTIFACTS
from app.features.tasks.board import Board
from app.features.tasks.review import VERDICTS, review
from app.store.actions import record_action

_NOTE_CHARS = 8000
_TASK = Parameter("task_id", "string", "The task.", required=True, max_length=100)
_LEASE = Parameter("lease", "string", "From claim_task.", required=True, max_length=200)
_CURSOR = Parameter("cursor", "string", "From the previous answer, to get older entries.")


class Action(NamedTuple):
    description: str
    run: Callable[..., Awaitable[Json]]
    parameters: Sequence[Parameter]


def _text(name: str, description: str, limit: int, *, required: bool = False) -> Parameter:
    return Parameter(name, "string", description, required, max_length=limit)


async def _list(board: Board, caller: Caller, **filters: Any) -> Json:
    return await views.listing(board.control, caller.tenant.id, caller.tenant.limits.max_result_bytes, **filters)


async def _get(board: Board, caller: Caller, task_id: str, artifact: int | None, cursor: str | None) -> Json:
    if artifact:
        return await views.artifact(board.control, caller.tenant.id, task_id, artifact)
    return await views.detail(board.control, caller.tenant.id, task_id, caller.tenant.limits.max_result_bytes, cursor)


async def _review(board: Board, caller: Caller, task_id: str, verdict: str, note: str | None, confirm: object) -> Json:
    return await review(board, caller, task_id, verdict, note)


ACTIONS = {
    "create_task": Action(
        "Add a task to your team's shared queue.",
        Board.create,
        (
            _text("title", "One line.", 300, required=True),
            _text("description", "What to do, and what done means.", 20_000),
            Parameter("priority", "integer", "Higher is claimed first.", default=0, minimum=-1000, maximum=1000),
            Parameter("depends_on", "list", "Ids of tasks to finish first.", items="string", max_length=100),
            _text("assignee", "The only member who may claim it.", 254),
            _text("key", "Such as an issue's URL. One key makes one task.", 500),
        ),
    ),
    "list_tasks": Action(
        "List tasks, newest first.",
        _list,
        (
            Parameter("status", "string", "Only these.", enum=views.STATUSES),
            _text("assignee", "Only this member's.", 254),
            _text("holder", "Only those this member holds.", 254),
            Parameter("limit", "integer", "Page size.", default=50, minimum=1, maximum=500),
            _CURSOR,
        ),
    ),
    "get_task": Action(
        "Show a task with its thread, artifacts and receipt.",
        _get,
        (
            _TASK,
            Parameter("artifact", "integer", "Show just this one, by number.", minimum=1, maximum=MAX_ARTIFACTS),
            _CURSOR,
        ),
    ),
    "claim_task": Action(
        "Take a task before working on it, then read it with get_task. The lease keeps others off until it expires.",
        Board.claim,
        (
            _text("task_id", "Default: the best ready task.", 100),
            Parameter("lease_seconds", "integer", "How long you need.", default=2700, minimum=30, maximum=14_400),
        ),
    ),
    "renew_lease": Action(
        "Restart your lease's time. On lease_lost, stop working.",
        Board.renew,
        (_TASK, _LEASE, _text("note", "Progress so far.", _NOTE_CHARS)),
    ),
    "add_artifact": Action(
        "Attach text or a link to a task that you hold.",
        Board.add_artifact,
        (
            _TASK,
            _LEASE,
            _text("name", "Such as patch.diff.", 200, required=True),
            Parameter("content", "string", "Up to 64 KiB of text."),
            _text("url", "In place of content.", 2000),
        ),
    ),
    "handoff_task": Action(
        "Give up your lease and pass the task on.",
        Board.hand_off,
        (
            _TASK,
            _LEASE,
            _text("note", "What is done and what is left.", _NOTE_CHARS, required=True),
            _text("to", "A member. Default: the queue.", 254),
        ),
    ),
    "complete_task": Action(
        "Finish a task that you hold, for a signed receipt. Safe to retry.",
        Board.complete,
        (_TASK, _LEASE, _text("summary", "What you did.", _NOTE_CHARS, required=True)),
    ),
    "review_task": Action(
        "Accept another member's work, reopen a task, or cancel one. Cancelling needs confirm.",
        _review,
        (
            _TASK,
            Parameter("verdict", "string", "What to do.", required=True, enum=tuple(VERDICTS)),
            _text("note", "Why.", _NOTE_CHARS),
            CONFIRM,
        ),
    ),
}
READING = frozenset({"list_tasks", "get_task"})


def check_access(caller: Caller) -> None:
    caller.require(Scope.TASKS)
    if not caller.tenant.tasks:
        hint = f"An operator can run `gatepost tenant set {caller.tenant.name} --tasks on`."
        raise Failure(Code.FORBIDDEN, "Tasks are off for this tenant.", hint).about("tasks off")


async def perform(board: Board, caller: Caller, name: str, /, **arguments: object) -> Json:
    """For a person at the CLI or the console, who confirms a cancellation there."""
    check_access(caller)
    action = ACTIONS[name]
    result = await action.run(board, caller, **check_arguments(action.parameters, arguments))
    if name not in READING:
        await record_action(board.control, caller.owner, name, arguments | {"task_id": result["task_id"]})
    return result
