"""Writes that wait for an admin."""

from app.core.codec import Json
from app.core.errors import Code, Failure
from app.manage.operation import Manager
from app.store import approvals


async def pending(manager: Manager, tenant: str | None) -> list[Json]:
    return await approvals.pending(manager.control, await manager.tenant_or_all("admin", tenant))


async def decide(manager: Manager, tenant: str, approval_id: str, *, approve: bool, note: str = "") -> None:
    manager.principal.require("admin", tenant)
    if not manager.principal.caller:
        raise Failure(Code.FORBIDDEN, "An operator does not decide on a tenant's writes.", "Use an admin's token.")
    await approvals.decide(manager.control, manager.principal.caller, approval_id, approve=approve, note=note)
