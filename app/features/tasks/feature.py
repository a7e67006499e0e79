"""Tasks as tools, and each task as a resource."""

from collections.abc import Sequence
from functools import partial

from app.aio.fair_semaphore import FairSemaphore
from app.core.call import Call
from app.core.change import Change
from app.core.codec import Json, dumps
from app.core.feature import ADDITIVE, DESTRUCTIVE, READ_ONLY, Offering, Resource, Tool, json_result, text_contents
from app.core.model import Scope, Tenant
from app.features.tasks import views
from app.features.tasks.actions import ACTIONS, READING
from app.features.tasks.board import Board
from app.features.tasks.review import Cancellation
from app.store.control import POOL_SIZE


class TaskFeature:
    def __init__(self, board: Board) -> None:
        self._board = board
        # Half of the pool that tasks have, so that one tenant leaves room for the others.
        self._semaphore = FairSemaphore(each=POOL_SIZE // 2, timeout=None)
        self._offerings: list[Offering] = [
            Tool(name, action.description, action.parameters, partial(self._run, name), Scope.TASKS, _annotations(name))
            for name, action in ACTIONS.items()
        ]
        description = "One task. Subscribe to hear when it changes."
        self._offerings.append(
            Resource("task://{task_id}", "task", description, self._read, Scope.TASKS, "application/json")
        )

    def offer(self, tenant: Tenant) -> Sequence[Offering]:
        return self._offerings if tenant.tasks else ()

    async def _run(self, name: str, call: Call, arguments: Json) -> Json | Change:
        if arguments.get("verdict") == "cancel":
            return Cancellation(self._board, call.caller, arguments["task_id"], arguments["note"])
        async with self._semaphore.take(call.caller.tenant.id):
            return json_result(await ACTIONS[name].run(self._board, call.caller, **arguments))

    async def _read(self, call: Call, variables: Json) -> Json:
        tenant = call.caller.tenant
        async with self._semaphore.take(tenant.id):
            task = await views.detail(
                self._board.control, tenant.id, variables["task_id"], tenant.limits.max_result_bytes
            )
        return text_contents(call.params["uri"], dumps(task), "application/json")


def _annotations(name: str) -> Json:
    return READ_ONLY if name in READING else DESTRUCTIVE if name == "review_task" else ADDITIVE
