"""Who belongs to a tenant, and in what role."""

from typing import Literal
from uuid import UUID

from app.core.codec import Json
from app.core.errors import invalid, missing
from app.core.model import Role
from app.core.names import check_actor, fold
from app.store.control import Control, Row

Origin = Literal["added", "invited", "group", "former"]
"""An operator added the member, a tenant admin did, or a group mapping did. A former member has lost their group."""


async def add(
    control: Control,
    tenant_id: UUID,
    actor: str,
    role: Role = "reader",
    *,
    is_agent: bool = False,
    origin: Origin = "added",
) -> None:
    """A former member can be added again, and an operator can make a group's member independent of it."""
    if not await control.row(
        """insert into member (tenant_id, actor, role, is_agent, origin) values ($1, $2, $3, $4, $5)
           on conflict (tenant_id, actor) do update set role = $3, is_agent = member.is_agent or $4, origin = $5
           where member.origin = 'former' or (member.origin = 'group' and $5 = 'added') returning id""",
        tenant_id,
        check_actor(actor),
        role,
        is_agent,
        origin,
    ):
        raise invalid(f"{fold(actor)} is already a member.", "Change their role instead.").about("existing member")


async def add_if_missing(
    control: Control,
    tenant_id: UUID,
    actor: str,
    role: Role = "reader",
    *,
    is_agent: bool = False,
    origin: Origin = "added",
) -> bool:
    return bool(
        await control.row(
            """insert into member (tenant_id, actor, role, is_agent, origin) values ($1, $2, $3, $4, $5)
               on conflict do nothing returning id""",
            tenant_id,
            check_actor(actor),
            role,
            is_agent,
            origin,
        )
    )


async def get(control: Control, tenant_id: UUID, actor: str) -> Row | None:
    return await control.row("select * from member where tenant_id = $1 and actor = $2", tenant_id, fold(actor))


async def find(control: Control, tenant_id: UUID, actor: str) -> Row:
    if not (member := await get(control, tenant_id, actor)):
        raise missing("member", actor)
    return member


async def tenants_of(control: Control, actor: str) -> list[str]:
    sql = "select t.name from member m join tenant t on t.id = m.tenant_id where actor = $1 order by 1"
    return [row["name"] for row in await control.fetch(sql, fold(actor))]


async def was_removed(control: Control, tenant_id: UUID, actor: str) -> bool:
    sql = "select true from removed_member where tenant_id = $1 and actor = $2"
    return bool(await control.value(sql, tenant_id, fold(actor)))


async def listing(control: Control, tenant_id: UUID | None) -> list[Json]:
    rows = await control.fetch(
        """select t.name as tenant, actor, role, is_agent as agent, m.suspended, origin, m.created_at
           from member m join tenant t on t.id = m.tenant_id
           where $1::uuid is null or t.id = $1 order by t.name, actor""",
        tenant_id,
    )
    return [dict(row) for row in rows]


async def change(
    control: Control,
    tenant_id: UUID,
    actor: str,
    *,
    role: Role | None = None,
    suspended: bool | None = None,
    is_agent: bool | None = None,
) -> None:
    """Whatever is None stays as it is."""
    member = await find(control, tenant_id, actor)
    if role not in {None, member["role"]} and member["origin"] in {"group", "former"}:
        hint = "An operator can change the group's role, or add this member to the tenant directly."
        raise invalid(f"The role of {member['actor']} comes from a group.", hint).about("role from group")
    await control.fetch(
        """update member set role = coalesce($2, role), suspended = coalesce($3, suspended),
                             is_agent = coalesce($4, is_agent)
           where id = $1""",
        member["id"],
        role,
        suspended,
        is_agent,
    )


async def remove(control: Control, tenant_id: UUID, actor: str) -> None:
    member = await find(control, tenant_id, actor)
    await control.fetch("delete from member where id = $1", member["id"])
    await control.fetch("insert into removed_member values ($1, $2) on conflict do nothing", tenant_id, member["actor"])
