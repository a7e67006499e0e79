"""The stored record of each tenant's databases."""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

from app.control import secrets
from app.control.database import Control
from app.control.names import fold
from app.core.codec import Json
from app.core.dsn import parse_dsn
from app.core.errors import Code, Failure, not_found
from app.core.model import Database


async def save(control: Control, tenant_id: UUID, database: Database, logins: Sequence[str]) -> None:
    """Add or replace a database, unless another tenant uses one of its logins."""
    async with control.transaction() as transaction:
        await transaction.lock("logins")
        other = await transaction.value(
            """select t.name from tenant_database d join tenant t on t.id = d.tenant_id
               where d.logins && $2 and t.id <> $1""",
            *(tenant_id, logins),
        )
        if other:
            raise Failure(
                Code.FORBIDDEN,
                f"Tenant {other} already uses this login, and two tenants never share one.",
                "Create another role, or let `--provision` do it from an admin's connection string.",
            )
        sealed = [
            secret and secrets.seal(control, tenant_id, secret)
            for secret in (database.url, database.write_url, database.identity_key)
        ]
        await transaction.fetch(
            """insert into tenant_database (tenant_id, name, url, write_url, identity_key, schemas, logins)
               values ($1, $2, $3, $4, $5, $6, $7)
               on conflict (tenant_id, name) do update
               set url = $3, write_url = $4, identity_key = $5, schemas = $6, logins = $7""",
            *(tenant_id, database.name, *sealed, database.schemas, logins),
        )


async def load(control: Control, tenant_ids: Sequence[UUID]) -> dict[UUID, list[Database]]:
    owned = defaultdict(list)
    for row in await control.fetch("select * from tenant_database where tenant_id = any($1) order by id", tenant_ids):
        url, write_url, identity_key = (
            row[column] and secrets.reveal(control, row["tenant_id"], row[column])
            for column in ("url", "write_url", "identity_key")
        )
        owned[row["tenant_id"]].append(
            Database(
                row["name"],
                url,
                write_url,
                tuple(row["schemas"]),
                frozenset(row["allowed_functions"]),
                identity_key,
            )
        )
    return owned


async def on_server_of(control: Control, login: str) -> list[tuple[str, Database]]:
    """Every database on that login's server, with its tenant's name."""
    rows = await control.fetch(
        """select t.id, t.name as tenant, d.name from tenant_database d join tenant t on t.id = d.tenant_id
           where split_part(d.logins[1], ' ', 1) = split_part($1, ' ', 1) order by 2, 3""",
        login,
    )
    owned = await load(control, [row["id"] for row in rows])
    return [(row["tenant"], each) for row in rows for each in owned[row["id"]] if each.name == row["name"]]


async def listing(control: Control, tenant_id: UUID | None) -> list[Json]:
    tenants = await control.fetch(
        "select id, name from tenant where $1::uuid is null or id = $1 order by name", tenant_id
    )
    owned = await load(control, [tenant["id"] for tenant in tenants])
    return [
        {
            "tenant": tenant["name"],
            "name": database.name,
            "reader": parse_dsn(database.url).address,
            "writer": database.write_url and parse_dsn(database.write_url).address,
            "schemas": database.schemas,
            "allowed_functions": sorted(database.allowed_functions),
        }
        for tenant in tenants
        for database in owned[tenant["id"]]
    ]


async def allow_function(control: Control, tenant_id: UUID, name: str, function: str, *, allowed: bool) -> None:
    await _change(
        control,
        """update tenant_database
           set allowed_functions = array_remove(allowed_functions, $3) || $4::text[]""",
        *(tenant_id, name, function, [function] if allowed else []),
    )


async def remove(control: Control, tenant_id: UUID, name: str) -> None:
    await _change(control, "delete from tenant_database", tenant_id, name)


async def _change(control: Control, sql: str, tenant_id: UUID, name: str, *values: object) -> None:
    if not await control.row(f"{sql} where tenant_id = $1 and name = $2 returning id", tenant_id, fold(name), *values):
        raise not_found("database", name, "See `gatepost db list`.")
