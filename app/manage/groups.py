"""Which of an identity provider's groups lead into a tenant."""

from functools import partial
from uuid import UUID

from app.core.codec import Json
from app.manage import members
from app.manage.operation import Manager, Operation
from app.manage.specs import GroupSpec
from app.store import groups
from app.store.control import Control


async def listing(manager: Manager, tenant: str | None) -> list[Json]:
    return await groups.listing(manager.control, await manager.tenant_or_all("operator", tenant))


async def put(manager: Manager, tenant: str, group: str, spec: GroupSpec, *, take_over: bool | None = None) -> None:
    async with manager.changing("add group", "operator", tenant, {"group": group}, partial(_state, group)) as operation:
        operation.action = "change group" if operation.before else "add group"
        if spec.role != "admin":
            await _settle_issued(manager, operation, group, take_over)
        await groups.add(operation.control, operation.tenant_id, group, spec.role)


async def remove(manager: Manager, tenant: str, group: str, *, take_over: bool | None = None) -> None:
    state = partial(_state, group)
    async with manager.changing("remove group", "operator", tenant, {"group": group}, state) as operation:
        await _settle_issued(manager, operation, group, take_over)
        await groups.remove(operation.control, operation.tenant_id, group)


async def admins(manager: Manager, tenant: str, group: str) -> list[str]:
    """Those who are admins only through this group."""
    return await groups.admins_only_through(manager.control, await manager.tenant_id("operator", tenant), group)


async def _settle_issued(manager: Manager, operation: Operation, group: str, take_over: bool | None) -> None:
    for actor in await groups.admins_only_through(operation.control, operation.tenant_id, group):
        operation.also.setdefault("former_admins", []).append(actor)
        await members.settle_issued(manager, operation, actor, take_over)


async def _state(group: str, control: Control, tenant_id: UUID) -> Json | None:
    mapped = await groups.listing(control, tenant_id)
    return next(({"role": each["role"]} for each in mapped if each["group"] == group.strip()), None)
