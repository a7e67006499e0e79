"""Which of an identity provider's groups lead into a tenant."""

from functools import partial
from uuid import UUID

from app.core.codec import Json
from app.manage.operation import Manager
from app.manage.specs import GroupSpec
from app.store import groups
from app.store.control import Control


async def listing(manager: Manager, tenant: str | None) -> list[Json]:
    return await groups.listing(manager.control, await manager.tenant_or_all("operator", tenant))


async def put(manager: Manager, tenant: str, group: str, spec: GroupSpec) -> None:
    async with manager.changing("add group", "operator", tenant, {"group": group}, partial(_state, group)) as operation:
        operation.action = "change group" if operation.before else "add group"
        await groups.add(operation.control, operation.tenant_id, group, spec.role)


async def remove(manager: Manager, tenant: str, group: str) -> None:
    state = partial(_state, group)
    async with manager.changing("remove group", "operator", tenant, {"group": group}, state) as operation:
        await groups.remove(operation.control, operation.tenant_id, group)


async def _state(group: str, control: Control, tenant_id: UUID) -> Json | None:
    mapped = await groups.listing(control, tenant_id)
    return next(({"role": each["role"]} for each in mapped if each["group"] == group.strip()), None)
