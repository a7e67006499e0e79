"""Which of an identity provider's groups lead into which tenant."""

from collections.abc import Sequence
from uuid import UUID

from app.core.codec import Json
from app.core.errors import missing
from app.core.model import Role
from app.core.names import check_group
from app.store.control import Control

_SETTLE = """
with due as (
    select m.id, (select g.role from group_mapping g where g.tenant_id = m.tenant_id and g.name = any(held.names)
                  order by array_position(array['admin', 'writer', 'reader'], g.role) limit 1) as role
    from member m join member_groups held on held.member_id = m.id
    where m.tenant_id = $1 and m.origin in ('group', 'former') and ($2::uuid is null or m.id = $2)
), changed as (
    update member m
    set role = coalesce(due.role, m.role), origin = case when due.role is null then 'former' else 'group' end
    from due where due.id = m.id and due.role is distinct from case when m.origin = 'group' then m.role end
    returning m.id, m.origin
)
update token k set revoked_at = now() from changed
where changed.origin = 'former' and k.tenant_id = $1 and k.revoked_at is null and k.kind <> 'access'
  and changed.id = any(k.issuers || k.member_id)"""


async def add(control: Control, tenant_id: UUID, group: str, role: Role) -> None:
    async with control.transaction() as transaction:
        await transaction.fetch(
            """insert into group_mapping (tenant_id, name, role) values ($1, $2, $3)
               on conflict (name, tenant_id) do update set role = $3""",
            tenant_id,
            check_group(group),
            role,
        )
        await _settle(transaction, tenant_id)


async def listing(control: Control, tenant_id: UUID | None) -> list[Json]:
    rows = await control.fetch(
        """select t.name as tenant, g.name as "group", role from group_mapping g join tenant t on t.id = g.tenant_id
           where $1::uuid is null or t.id = $1 order by 1, 2""",
        tenant_id,
    )
    return [dict(row) for row in rows]


async def admins_only_through(control: Control, tenant_id: UUID, group: str) -> list[str]:
    rows = await control.fetch(
        """select actor from member m join member_groups held on held.member_id = m.id
           where m.tenant_id = $1 and m.origin = 'group' and array[$2] = array(
               select name from group_mapping where tenant_id = $1 and role = 'admin' and name = any(held.names))
           order by 1""",
        tenant_id,
        group.strip(),
    )
    return [row["actor"] for row in rows]


async def remove(control: Control, tenant_id: UUID, group: str) -> None:
    sql = "delete from group_mapping where tenant_id = $1 and name = $2 returning 1"
    async with control.transaction() as transaction:
        if not await transaction.row(sql, tenant_id, group.strip()):
            raise missing("group mapping", group)
        await _settle(transaction, tenant_id)


async def note(control: Control, tenant_id: UUID, member_id: UUID, names: Sequence[str], as_of: float) -> None:
    """Record which groups the provider says a member is in. An older token cannot undo a newer one."""
    async with control.transaction() as transaction:
        await transaction.fetch(
            """insert into member_groups as held values ($1, $2, $3)
               on conflict (member_id) do update set names = $2, as_of = $3 where held.as_of <= $3""",
            member_id,
            names,
            as_of,
        )
        await _settle(transaction, tenant_id, member_id)


async def _settle(transaction: Control, tenant_id: UUID, member_id: UUID | None = None) -> None:
    """Give each member their best group's role. One with no group left loses every token that they hold or made."""
    await transaction.lock(f"groups {tenant_id}")
    await transaction.fetch(_SETTLE, tenant_id, member_id)
