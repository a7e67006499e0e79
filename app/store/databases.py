"""The stored record of each tenant's databases."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from app.core.codec import Json
from app.core.dsn import parse_dsn
from app.core.errors import Code, Failure, invalid, missing
from app.core.model import Database
from app.core.names import fold
from app.store import secrets
from app.store.control import Control


async def save(
    control: Control, tenant_id: UUID, database: Database, logins: Sequence[str], *, on_copies: Sequence[str] = ()
) -> None:
    """Add or replace a database, unless another tenant uses one of its logins.

    `on_copies` names the databases, as tenant/name, whose logins only look the same because a server was copied.
    """
    async with control.transaction() as transaction:
        await transaction.lock("logins")
        other = await transaction.value(
            """select t.name from tenant_database d join tenant t on t.id = d.tenant_id
               where d.logins && $2 and t.id <> $1 and t.name || '/' || d.name <> all($3)""",
            tenant_id,
            logins,
            on_copies,
        )
        if other:
            raise shared_login(other)
        next_password = _next_password(await _lock(transaction, tenant_id, database.name), database)
        sealed = _sealed(control, tenant_id, database.url, database.write_url, database.identity_key, next_password)
        await transaction.fetch(
            """insert into tenant_database
                   (tenant_id, name, url, write_url, identity_key, next_password, schemas, logins, hidden)
               values ($1, $2, $3, $4, $5, $6, $7, $8, $9)
               on conflict (tenant_id, name) do update
               set url = $3, write_url = $4, identity_key = $5, next_password = $6,
                   schemas = $7, logins = $8, hidden = $9""",
            tenant_id,
            database.name,
            *sealed,
            database.schemas,
            logins,
            database.hidden,
        )


def _next_password(stored: Database | None, new: Database) -> str | None:
    """What to keep of a rotation, which may have begun or ended since `new` was made from the stored record."""
    if not stored or (ours := parse_dsn(new.url)).user != (theirs := parse_dsn(stored.url)).user:
        return None
    if new.revision not in {0, stored.revision} and ours.password != theirs.password:
        raise invalid(f"Database {new.name} was changed meanwhile, so this was not saved.", "Run the command again.")
    return stored.next_password


def shared_login(other_tenant: str) -> Failure:
    return Failure(
        Code.FORBIDDEN,
        f"Tenant {other_tenant} already uses this login, and two tenants never share one.",
        "Create another role, or provision one from an admin's connection string. A standby counts as its "
        "primary, and so does a copy while the original cannot be reached.",
    )


async def set_identity_key(control: Control, tenant_id: UUID, name: str, key: str) -> None:
    sealed = secrets.seal(control, tenant_id, key)
    await _change(control, "update tenant_database set identity_key = $3", tenant_id, name, sealed)


async def set_passwords(control: Control, tenant_id: UUID, database: Database) -> None:
    """Stores the reader's URL and its next password."""
    sealed = _sealed(control, tenant_id, database.url, database.next_password)
    await _change(control, "update tenant_database set url = $3, next_password = $4", tenant_id, database.name, *sealed)


async def find(control: Control, tenant_id: UUID, name: str) -> Database | None:
    return next((each for each in (await load(control, [tenant_id]))[tenant_id] if each.name == name), None)


async def locked(transaction: Control, tenant_id: UUID, name: str) -> Database:
    """As it is stored now, and as it stays to the end of the transaction."""
    if not (database := await _lock(transaction, tenant_id, fold(name))):
        raise missing("database", name)
    return database


async def load(control: Control, tenant_ids: Sequence[UUID]) -> dict[UUID, list[Database]]:
    owned = defaultdict(list)
    sql = "select *, xmin::text::bigint as revision from tenant_database where tenant_id = any($1) order by id"
    for row in await control.fetch(sql, tenant_ids):
        url, write_url, identity_key, next_password = (
            row[column] and secrets.reveal(control, row["tenant_id"], row[column])
            for column in ("url", "write_url", "identity_key", "next_password")
        )
        owned[row["tenant_id"]].append(
            Database(
                row["name"],
                url,
                write_url,
                tuple(row["schemas"]),
                frozenset(row["allowed_functions"]),
                identity_key,
                hidden=None if row["hidden"] is None else tuple(row["hidden"]),
                revision=row["revision"],
                hidden_as=tuple(row["hidden_as"]),
                next_password=next_password,
            )
        )
    return owned


class Neighbour(NamedTuple):
    tenant: str
    database: Database
    logins: Sequence[str]


async def neighbours(control: Control, tenant_id: UUID, logins: Sequence[str]) -> list[Neighbour]:
    """Other tenants' databases on those logins' servers, or on copies of them."""
    rows = await control.fetch(
        """select t.id, t.name as tenant, d.name, d.logins from tenant_database d join tenant t on t.id = d.tenant_id
           where t.id <> $1 and exists (select from unnest(d.logins) login where split_part(login, ' ', 1) = any($2))
           order by 2, 3""",
        tenant_id,
        [login.partition(" ")[0] for login in logins],
    )
    owned = await load(control, [row["id"] for row in rows])
    return [
        Neighbour(row["tenant"], each, row["logins"])
        for row in rows
        for each in owned[row["id"]]
        if each.name == row["name"]
    ]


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
            "hidden": database.hidden,
            "allowed_functions": sorted(database.allowed_functions),
        }
        for tenant in tenants
        for database in owned[tenant["id"]]
    ]


async def set_allowed_functions(control: Control, tenant_id: UUID, name: str, functions: frozenset[str]) -> None:
    await _change(control, "update tenant_database set allowed_functions = $3", tenant_id, name, sorted(functions))


async def set_hidden_as(control: Control, tenant_id: UUID, name: str, given: Sequence[str]) -> None:
    await _change(control, "update tenant_database set hidden_as = $3", tenant_id, name, sorted(set(given)))


async def remove(control: Control, tenant_id: UUID, name: str) -> None:
    await _change(control, "delete from tenant_database", tenant_id, name)


async def _change(control: Control, sql: str, tenant_id: UUID, name: str, *values: object) -> None:
    if not await control.row(f"{sql} where tenant_id = $1 and name = $2 returning id", tenant_id, fold(name), *values):
        raise missing("database", name)


async def _lock(transaction: Control, tenant_id: UUID, name: str) -> Database | None:
    sql = "select from tenant_database where tenant_id = $1 and name = $2 for no key update"
    return await find(transaction, tenant_id, name) if await transaction.fetch(sql, tenant_id, name) else None


def _sealed(control: Control, tenant_id: UUID, *values: str | None) -> list[str | None]:
    return [value and secrets.seal(control, tenant_id, value) for value in values]
