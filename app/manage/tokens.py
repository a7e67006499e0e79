"""Members' tokens."""

from functools import partial
from uuid import UUID

from app.core.codec import Json
from app.core.durations import parse_duration
from app.core.errors import Code, Failure, invalid
from app.core.model import ROLE_SCOPES, Caller, Role, Scope
from app.core.names import fold
from app.manage import members as manage_members
from app.manage.operation import Manager
from app.manage.principal import Level
from app.manage.specs import MemberSpec, TokenSpec
from app.store import members, tokens
from app.store.control import Control
from app.store.tokens import Issued


async def listing(manager: Manager, tenant: str | None, actor: str | None = None) -> list[Json]:
    caller, level = manager.principal.caller, _level(manager, actor)
    listed = await tokens.listing(manager.control, await manager.tenant_or_all(level, tenant), actor)
    if caller and level == "member" and await is_narrowed(manager, caller):
        return [each for each in listed if caller.credential in {each["id"], *each["made_from"]}]
    return listed


async def create(manager: Manager, tenant: str, spec: TokenSpec) -> Issued:
    """For an operator, somebody who has never been a member is added as a reader."""
    caller, life = manager.principal.caller, parse_duration(spec.expires)
    level = "operator" if spec.oauth_client else _level(manager, spec.actor)
    made: list[str] = []

    async def state(control: Control, tenant_id: UUID) -> Json | None:
        return await _state(made[0], control, tenant_id) if made else None

    async with manager.changing("create token", level, tenant, {"for": fold(spec.actor)}, state) as operation:
        control, tenant_id = operation.control, operation.tenant_id
        if not caller and not await members.get(control, tenant_id, spec.actor):
            if await members.was_removed(control, tenant_id, spec.actor):
                message = f"{fold(spec.actor)} was removed from {fold(tenant)}."
                raise invalid(message, "Add them as a member again first.").about("removed member")
            newcomer = MemberSpec(agent=spec.oauth_client)
            await manage_members.add(Manager(control, manager.principal), tenant, spec.actor, newcomer)
        kind: tokens.Kind = "client" if spec.oauth_client else "personal"
        issued = await tokens.issue(control, tenant_id, spec.actor, kind, spec.scopes, life, spec.label, caller)
        made.append(issued.id)
        operation.also["id"] = issued.id
    return issued


async def revoke(manager: Manager, token_or_id: str, tenant: str | None = None) -> str:
    """Returns its id. A member who is no admin can tell nothing about others' tokens."""
    caller = manager.principal.caller
    token = await tokens.find(manager.control, token_or_id, await manager.tenant_or_all("member", tenant))
    if token and caller and Scope.ADMIN not in caller.scopes:
        own = await listing(manager, tenant, caller.actor)
        token = token if any(each["id"] == token["id"] for each in own) else None
    if not token:
        # What was given may be a secret.
        raise Failure(Code.NOT_FOUND, "There is no such token.", "Check its id.").about("missing token")
    subject, state = {"id": token["id"], "for": token["actor"]}, partial(_state, token["id"])
    async with manager.changing("revoke token", "member", token["tenant"], subject, state) as operation:
        await tokens.revoke(operation.control, token["id"], operation.tenant_id)
    return str(token["id"])


async def role_of(manager: Manager, caller: Caller) -> Role:
    role: Role = (await members.find(manager.control, caller.tenant.id, caller.actor))["role"]
    return role


async def is_narrowed(manager: Manager, caller: Caller) -> bool:
    """A token with fewer scopes than its member must not learn about the member's other credentials, or end them."""
    return caller.scopes < ROLE_SCOPES[await role_of(manager, caller)] - {Scope.ADMIN}


def _level(manager: Manager, actor: str | None) -> Level:
    return "member" if actor and fold(actor) == manager.principal.actor else "admin"


async def _state(token_id: str, control: Control, tenant_id: UUID) -> Json | None:
    row = await tokens.find(control, token_id, tenant_id)
    return {key: row[key] for key in ("kind", "scopes", "label", "expires_at", "revoked")} if row else None
