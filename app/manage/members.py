"""Members, and what becomes of the tokens that an admin issued when they stop being one."""

from functools import partial
from uuid import UUID

from app.core.codec import Json
from app.core.errors import Code, Failure, invalid, missing
from app.core.names import fold
from app.core.text import counted, some
from app.manage.operation import Manager, Operation, State
from app.manage.specs import MemberSpec
from app.store import members, tokens
from app.store.control import Control


async def listing(manager: Manager, tenant: str | None) -> list[Json]:
    return await members.listing(manager.control, await manager.tenant_or_all("admin", tenant))


async def colleagues(manager: Manager, tenant: str) -> list[str]:
    return [each["actor"] for each in await members.listing(manager.control, await manager.tenant_id("member", tenant))]


async def add(manager: Manager, tenant: str, actor: str, spec: MemberSpec) -> None:
    async with manager.changing("add member", "admin", tenant, *_subject(actor)) as operation:
        await _add(manager, operation, actor, spec)


async def change(manager: Manager, tenant: str, actor: str, spec: MemberSpec, *, take_over: bool | None = None) -> None:
    """`take_over` says whether the tokens that would stop are kept. With None, it fails if there are any."""
    action = {None: "change member", True: "suspend member", False: "resume member"}[spec.suspended]
    async with manager.changing(action, "admin", tenant, *_subject(actor)) as operation:
        await _change(manager, operation, actor, spec, take_over)


async def put(manager: Manager, tenant: str, actor: str, spec: MemberSpec, *, take_over: bool | None = None) -> None:
    """An operator who gives a group's member a role makes them independent of the group."""
    async with manager.changing("change member", "admin", tenant, *_subject(actor)) as operation:
        origin = operation.before and operation.before["origin"]
        if not origin or (spec.role and (origin == "former" or (origin == "group" and not manager.principal.caller))):
            operation.action = "add member"
            if origin and ends_authority(spec):
                await settle_issued(manager, operation, actor, take_over)
            await _add(manager, operation, actor, spec)
        else:
            await _change(manager, operation, actor, spec, take_over)


async def remove(manager: Manager, tenant: str, actor: str, *, take_over: bool | None = None) -> None:
    async with manager.changing("remove member", "admin", tenant, *_subject(actor)) as operation:
        _refuse_own(manager, actor)
        await settle_issued(manager, operation, actor, take_over)
        await members.remove(operation.control, operation.tenant_id, actor)


async def tenants_of(manager: Manager, actor: str) -> list[str]:
    manager.principal.require("operator", None)
    if not (found := await members.tenants_of(manager.control, actor)):
        raise missing("member", actor)
    return found


async def remove_everywhere(manager: Manager, actor: str, *, take_over: bool | None = None) -> list[str]:
    """From every tenant or from none. Returns the tenants."""
    async with manager.as_operator() as transaction:
        inside = Manager(transaction, manager.principal)
        for tenant in (found := await tenants_of(inside, actor)):
            await remove(inside, tenant, actor, take_over=take_over)
    return found


async def issued_by(manager: Manager, tenant: str, actor: str) -> list[Json]:
    """Other members' tokens that work only while this one is an admin."""
    tenant_id = await manager.tenant_id("admin", tenant)
    return await tokens.issued_by(
        manager.control, tenant_id, (await members.find(manager.control, tenant_id, actor))["id"]
    )


def ends_authority(spec: MemberSpec) -> bool:
    return bool(spec.suspended) or spec.role not in {None, "admin"}


def described(issued: list[Json]) -> str:
    names = [f"{each['id']} of {each['actor']}" for each in issued]
    return f"{counted(len(issued), 'token')} that they issued to others ({some(names)})"


async def state(actor: str, control: Control, tenant_id: UUID) -> Json | None:
    row = await members.get(control, tenant_id, actor)
    if not row:
        return None
    return {
        "role": row["role"],
        "agent": row["is_agent"],
        "suspended": row["suspended"],
        "origin": row["origin"],
    }


def _subject(actor: str) -> tuple[Json, State]:
    return {"actor": fold(actor)}, partial(state, actor)


async def _add(manager: Manager, operation: Operation, actor: str, spec: MemberSpec) -> None:
    control, tenant_id = operation.control, operation.tenant_id
    origin: members.Origin = "invited" if manager.principal.caller else "added"
    await members.add(control, tenant_id, actor, spec.role or "reader", is_agent=bool(spec.agent), origin=origin)
    if spec.suspended is not None:
        await members.change(control, tenant_id, actor, suspended=spec.suspended)


async def _change(manager: Manager, operation: Operation, actor: str, spec: MemberSpec, take_over: bool | None) -> None:
    _refuse_own(manager, actor)
    if operation.before and spec.agent not in {None, operation.before["agent"]}:
        # Or an admin could make an agent of theirs a person, and have it approve writes.
        manager.principal.require("operator", None)
    if ends_authority(spec):
        await settle_issued(manager, operation, actor, take_over)
    await members.change(
        operation.control, operation.tenant_id, actor, role=spec.role, suspended=spec.suspended, is_agent=spec.agent
    )


def _refuse_own(manager: Manager, actor: str) -> None:
    if manager.principal.caller and fold(actor) == manager.principal.actor:
        raise invalid("You cannot change your own membership.", "Ask another admin, or an operator.")


async def settle_issued(manager: Manager, operation: Operation, actor: str, take_over: bool | None) -> None:
    control, tenant_id, caller = operation.control, operation.tenant_id, manager.principal.caller
    member_id = (await members.find(control, tenant_id, actor))["id"]
    if not (issued := await tokens.issued_by(control, tenant_id, member_id)):
        return
    ids = [each["id"] for each in issued]
    if take_over is None:
        hint = "Say whether to take them over, so that they keep working."
        raise Failure(Code.BLOCKED, f"This would stop {described(issued)}.", hint, tokens=ids).about("issued tokens")
    if take_over:
        await tokens.take_over(control, tenant_id, member_id, caller.member_id if caller else None)
    elif caller and caller.credential in ids:
        raise invalid("This would stop the token that you are using.", "Take the tokens over, or ask an operator.")
    operation.also.setdefault("tokens_taken_over" if take_over else "tokens_revoked", []).extend(ids)
