"""Making the deployment match what is asked for."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import asyncpg

from app.core.errors import Code, ControlUnavailable, Failure, invalid
from app.core.spec import refusal
from app.core.text import counted, some
from app.manage.operation import Manager
from app.manage.plan import Plan, Step
from app.manage.specs import Application, Applied

_TURN_SECONDS, _TURN_CHECKS = 600, 6000


async def apply(manager: Manager, asked: Application) -> Applied:
    """Nothing is changed unless everything checks out. Then each change is committed by itself."""
    manager.principal.require("operator", None)
    async with _only_one(manager):
        plan = Plan(manager, asked)
        await plan.make()
        if plan.problems:
            raise refusal(plan.problems)
        applied = Applied(changes=[step.change for step in plan.steps])
        if plan.unread:
            names = some([each.env or each.file or "" for each in plan.unread], 5)
            applied.notes.append(f"These secrets were not found, so the stored ones stay: {names}.")
        if asked.approved is not None and not set(map(str, applied.changes)) <= set(map(str, asked.approved)):
            raise invalid("Something changed after the plan was shown, so nothing was done.", "Apply it again.")
        if not asked.dry_run:
            applied.notes += await _run(plan.steps)
        return applied


async def _run(steps: list[Step]) -> list[str]:
    notes = []
    for count, step in enumerate(steps):
        try:
            notes += [f"{step.change.tenant}/{step.change.name}: {note}" for note in await step.run() or ()]
        except (Failure, ControlUnavailable, asyncpg.PostgresError) as error:
            # The answer to a commit may be what was lost.
            is_unknown = isinstance(error, ControlUnavailable)
            outcome = "may or may not be done, as the control database failed" if is_unknown else "failed"
            cause = str(error).partition("\nDETAIL")[0]  # PostgreSQL's detail quotes the row.
            raise Failure(
                error.code if isinstance(error, Failure) else Code.DATABASE_UNAVAILABLE,
                f"{count} of {counted(len(steps), 'change')} were made. The next, '{step.change}', {outcome}: {cause}",
                "Nothing after it was tried. Apply it again to do the rest.",
                done=[each.change.model_dump() for each in steps[:count]],
            ) from None
    return notes


@asynccontextmanager
async def _only_one(manager: Manager) -> AsyncIterator[None]:
    """It asks again and again, since a wait for the lock would outlast a gateway's limit on a query."""
    for _ in range(_TURN_CHECKS):
        async with AsyncExitStack() as stack:
            holder = await stack.enter_async_context(manager.control.transaction())
            if await holder.try_lock("apply"):
                try:
                    yield
                finally:
                    # It wrote nothing, so its loss must not hide what was done.
                    with suppress(ControlUnavailable):
                        await stack.aclose()
                return
        await asyncio.sleep(_TURN_SECONDS / _TURN_CHECKS)
    raise Failure(Code.BUSY, "Another deployment is still being applied.", "Try again when it has ended.")
