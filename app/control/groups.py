"""Which of an identity provider's groups lead into which tenant."""

from uuid import UUID

from app.control.database import Control
from app.core.codec import Json
from app.core.errors import invalid, not_found
from app.core.model import Role


async def add(control: Control, tenant_id: UUID, group: str, role: Role) -> None:
    if not group.strip():
        raise invalid("The group's name is empty.", "Give it as the token's groups claim spells it.")
    await control.fetch(
        """insert into group_mapping (tenant_id, name, role) values ($1, $2, $3)
           on conflict (name, tenant_id) do update set role = $3""",
        *(tenant_id, group.strip(), role),
    )


async def listing(control: Control, tenant_id: UUID | None) -> list[Json]:
    rows = await control.fetch(
        """select t.name as tenant, g.name as "group", role from group_mapping g join tenant t on t.id = g.tenant_id
           where $1::uuid is null or t.id = $1 order by 1, 2""",
        tenant_id,
    )
    return [dict(row) for row in rows]


async def remove(control: Control, tenant_id: UUID, group: str) -> None:
    sql = "delete from group_mapping where tenant_id = $1 and name = $2 returning 1"
    if not await control.row(sql, tenant_id, group.strip()):
        raise not_found("group mapping", group, "See `gatepost group list`.")
