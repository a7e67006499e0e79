"""Tenants and their settings."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from uuid import UUID

import orjson

from app.core.codec import Json, dumps
from app.core.errors import invalid, missing
from app.core.model import Limits, Tenant, WriteMode, check_limit
from app.core.names import check_name, fold
from app.store import databases, upstreams
from app.store.control import Control


async def add(control: Control, name: str) -> UUID:
    name = check_name("tenant", name)
    tenant_id: UUID | None = await control.value(
        "insert into tenant (name) values ($1) on conflict do nothing returning id", name
    )
    if tenant_id is None:
        raise invalid(f"Tenant {name} already exists.", "Choose another name.").about("existing tenant")
    return tenant_id


async def id_of(control: Control, name: str) -> UUID | None:
    tenant_id: UUID | None = await control.value("select id from tenant where name = $1", fold(name))
    return tenant_id


async def find(control: Control, name: str) -> UUID:
    if not (tenant_id := await id_of(control, name)):
        raise missing("tenant", name)
    return tenant_id


async def load_all(control: Control) -> dict[str, Tenant]:
    ids = [row["id"] for row in await control.fetch("select id from tenant order by name")]
    loaded = await load(control, ids)
    return {loaded[each].name: loaded[each] for each in ids if each in loaded}


async def load(control: Control, ids: Sequence[UUID]) -> dict[UUID, Tenant]:
    rows = await control.fetch(
        """select *, array(select definition from pack where tenant_id = t.id order by name) as packs
           from tenant t where id = any($1)""",
        ids,
    )
    owned = await databases.load(control, ids)
    attached = await upstreams.load(control, ids)
    return {
        row["id"]: Tenant(
            id=row["id"],
            name=row["name"],
            limits=Limits(**orjson.loads(row["limits"])),
            databases=tuple(sorted(owned[row["id"]], key=lambda each: each.name != row["default_database"])),
            writes=row["writes"],
            tasks=row["tasks"],
            suspended=row["suspended"],
            packs=tuple(row["packs"]),
            upstreams=tuple(attached[row["id"]]),
        )
        for row in rows
    }


async def get(control: Control, name: str) -> Tenant:
    tenant_id = await find(control, name)
    return (await load(control, [tenant_id]))[tenant_id]


async def listing(control: Control, only: UUID | None = None) -> list[Json]:
    rows = await control.fetch(
        """select name, suspended,
                  array(select name from tenant_database where tenant_id = t.id
                        order by name is distinct from default_database, id) as databases,
                  (select count(*) from member where tenant_id = t.id) as members,
                  writes, tasks, created_at, limits
           from tenant t where $1::uuid is null or id = $1 order by name""",
        only,
    )
    listed = [dict(row) for row in rows]
    for tenant in listed:
        tenant |= asdict(Limits(**orjson.loads(tenant.pop("limits"))))
    return listed


async def page(control: Control, search: str, after: str, limit: int) -> list[UUID]:
    """In the order of their names."""
    sql = "select id from tenant where strpos(name, $1) > 0 and name > $2 order by name limit $3"
    return [row["id"] for row in await control.fetch(sql, search, after, limit)]


async def change(
    control: Control,
    tenant_id: UUID,
    *,
    limits: Mapping[str, float | None] = {},
    writes: WriteMode | None = None,
    tasks: bool | None = None,
    suspended: bool | None = None,
) -> None:
    """Whatever is None stays as it is."""
    given = {name: check_limit(name, value) for name, value in limits.items() if value is not None}
    await control.fetch(
        """update tenant set limits = limits || $2, writes = coalesce($3, writes),
                             tasks = coalesce($4, tasks), suspended = coalesce($5, suspended)
           where id = $1""",
        tenant_id,
        dumps(given),
        writes,
        tasks,
        suspended,
    )


async def set_default_database(control: Control, tenant_id: UUID, name: str | None) -> None:
    await control.fetch("update tenant set default_database = $2 where id = $1", tenant_id, name)


async def remove(control: Control, tenant_id: UUID) -> None:
    await control.fetch("delete from tenant where id = $1", tenant_id)
