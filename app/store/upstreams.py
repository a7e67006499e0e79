"""The stored record of each tenant's upstream servers."""

from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import urlsplit
from uuid import UUID

import orjson

from app.core.codec import Json, dumps
from app.core.errors import missing
from app.core.model import Upstream
from app.core.names import fold
from app.store import secrets
from app.store.control import Control, Row


async def save(control: Control, tenant_id: UUID, upstream: Upstream, problem: str | None) -> None:
    access = secrets.seal(control, tenant_id, dumps([upstream.url, upstream.headers]))
    await control.fetch(
        """insert into upstream (tenant_id, name, access, allowed_tools, least_role, timeout, max_bytes,
                                 catalog, problem)
           values ($1, $2, $3, $4, $5, $6, $7, $8, $9)
           on conflict (tenant_id, name) do update
           set (access, allowed_tools, least_role, timeout, max_bytes, catalog, problem, checked_at)
             = ($3, $4, $5, $6, $7, $8, $9, now())""",
        tenant_id,
        upstream.name,
        access,
        sorted(upstream.allowed_tools),
        upstream.least_role,
        upstream.timeout,
        upstream.max_bytes,
        upstream.catalog,
        problem,
    )


async def load(control: Control, tenant_ids: Sequence[UUID]) -> dict[UUID, list[Upstream]]:
    owned = defaultdict(list)
    for row in await control.fetch("select * from upstream where tenant_id = any($1) order by id", tenant_ids):
        owned[row["tenant_id"]].append(from_row(control, row))
    return owned


def from_row(control: Control, row: Row) -> Upstream:
    url, headers = orjson.loads(secrets.reveal(control, row["tenant_id"], row["access"]))
    return Upstream(
        row["name"],
        url,
        headers,
        frozenset(row["allowed_tools"]),
        row["least_role"],
        row["timeout"],
        row["max_bytes"],
        row["catalog"],
    )


async def take_due(control: Control, seconds: float, most: int) -> list[Row]:
    """Those not checked for so long, or for 5 s after a failure. No other process then gets them."""
    return await control.fetch(
        """update upstream u set checked_at = now() from tenant t
           where t.id = u.tenant_id and u.id = any(array(
               select id from upstream
               where checked_at < now() - interval '1 second' * case when problem is null then $1::float8 else 5 end
               order by checked_at limit $2 for update skip locked))
           returning u.*, t.name as tenant""",
        seconds,
        most,
    )


async def make_due(control: Control, tenant_id: UUID, name: str) -> None:
    await control.fetch("update upstream set checked_at = 'epoch' where tenant_id = $1 and name = $2", tenant_id, name)


async def record_check(control: Control, row: Row, catalog: str | None, problem: str | None) -> None:
    """Unless the operator has pointed it elsewhere meanwhile. A failed check keeps the last catalog."""
    for column, value in (("problem", problem), ("catalog", catalog or row["catalog"])):
        if value != row[column]:
            sql = f"update upstream set {column} = $3 where id = $1 and access = $2"
            await control.fetch(sql, row["id"], row["access"], value)


async def listing(control: Control, tenant_id: UUID | None) -> list[Json]:
    rows = await control.fetch(
        """select u.*, t.name as tenant from upstream u join tenant t on t.id = u.tenant_id
           where $1::uuid is null or t.id = $1 order by t.name, u.name""",
        tenant_id,
    )
    return [
        {
            "tenant": row["tenant"],
            "name": row["name"],
            "host": urlsplit(from_row(control, row).url).netloc,
            "least_role": row["least_role"],
            "timeout": row["timeout"],
            "tools": [tool["name"] for tool in orjson.loads(row["catalog"])["tools"]] if row["catalog"] else [],
            "status": row["problem"] or "ok",
        }
        for row in rows
    ]


async def statuses(control: Control, tenant_ids: Sequence[UUID]) -> list[Row]:
    sql = (
        "select tenant_id, name, coalesce(problem, 'ok') as status from upstream where tenant_id = any($1) order by id"
    )
    return await control.fetch(sql, tenant_ids)


async def remove(control: Control, tenant_id: UUID, name: str) -> None:
    if not await control.row(
        "delete from upstream where tenant_id = $1 and name = $2 returning 1", tenant_id, fold(name)
    ):
        raise missing("upstream", name)
