"""Tenants and their settings."""

from uuid import UUID

from app.core.codec import Json
from app.core.model import Tenant
from app.core.names import fold
from app.manage.operation import Manager, difference
from app.manage.specs import TenantSettings
from app.store import tenants
from app.store.control import Control


async def listing(manager: Manager, tenant: str | None = None) -> list[Json]:
    return await tenants.listing(manager.control, await manager.tenant_or_all("operator", tenant))


async def get(manager: Manager, tenant: str) -> Tenant:
    """With its secrets."""
    manager.principal.require("operator", tenant)
    return await tenants.get(manager.control, tenant)


async def page(manager: Manager, search: str, after: str, limit: int) -> list[Tenant]:
    manager.principal.require("operator", None)
    ids = await tenants.page(manager.control, fold(search), after, limit)
    loaded = await tenants.load(manager.control, ids)
    return [loaded[each] for each in ids if each in loaded]


async def add(manager: Manager, tenant: str, settings: TenantSettings | None = None) -> None:
    async with manager.as_operator() as transaction:
        tenant_id = await tenants.add(transaction, tenant)
        if settings:
            await _store(transaction, tenant_id, settings)
        details = difference(None, await _state(transaction, tenant_id))
        await manager.record(transaction, "add tenant", details, tenant_id, fold(tenant))


async def change(manager: Manager, tenant: str, settings: TenantSettings) -> None:
    action = {None: "set limits", True: "suspend", False: "resume"}[settings.suspended]
    async with manager.changing(action, "operator", tenant, {}, _state) as operation:
        await _store(operation.control, operation.tenant_id, settings)


async def put(manager: Manager, tenant: str, settings: TenantSettings) -> None:
    manager.principal.require("operator", tenant)
    async with manager.as_operator() as transaction:
        await transaction.lock(f"tenant {fold(tenant)}")
        operation = change if await tenants.id_of(transaction, tenant) else add
        await operation(Manager(transaction, manager.principal), tenant, settings)


async def remove(manager: Manager, tenant: str) -> None:
    async with manager.changing("remove tenant", "operator", tenant, {}, _state) as operation:
        await tenants.remove(operation.control, operation.tenant_id)


async def _store(control: Control, tenant_id: UUID, settings: TenantSettings) -> None:
    await tenants.change(control, tenant_id, **settings.model_dump())


async def _state(control: Control, tenant_id: UUID) -> Json | None:
    for tenant in await tenants.listing(control, tenant_id):
        return {key: value for key, value in tenant.items() if key != "created_at"}
    return None
