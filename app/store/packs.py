"""The stored record of each tenant's packs."""

from uuid import UUID

import orjson

from app.core.codec import Json
from app.core.errors import missing
from app.core.names import fold
from app.store.control import Control

PARTS = ("tools", "resources", "prompts")


async def save(control: Control, tenant_id: UUID, name: str, definition: str) -> None:
    await control.fetch(
        """insert into pack (tenant_id, name, definition) values ($1, $2, $3)
           on conflict (tenant_id, name) do update set definition = $3, updated_at = now()""",
        tenant_id,
        name,
        definition,
    )


async def definition(control: Control, tenant_id: UUID, name: str) -> str | None:
    sql = "select definition from pack where tenant_id = $1 and name = $2"
    stored: str | None = await control.value(sql, tenant_id, fold(name))
    return stored


async def running_on(control: Control, tenant_id: UUID, database: str | None) -> list[str]:
    """Those that name this database or, with None, name none."""
    rows = await control.fetch("select name, definition from pack where tenant_id = $1 order by name", tenant_id)
    return [row["name"] for row in rows if orjson.loads(row["definition"]).get("database") == database]


async def listing(control: Control, tenant_id: UUID | None) -> list[Json]:
    rows = await control.fetch(
        """select t.name as tenant, p.name, definition, updated_at from pack p join tenant t on t.id = p.tenant_id
           where $1::uuid is null or t.id = $1 order by 1, 2""",
        tenant_id,
    )
    listed = [dict(row) for row in rows]
    for pack in listed:
        stored = orjson.loads(pack.pop("definition"))
        pack |= {part: [each["name"] for each in stored.get(part, ())] for part in PARTS}
    return listed


async def remove(control: Control, tenant_id: UUID, name: str) -> None:
    if not await control.row("delete from pack where tenant_id = $1 and name = $2 returning 1", tenant_id, fold(name)):
        raise missing("pack", name)
