"""Registering a tenant's database: test it, then store it."""

from collections.abc import Sequence
from dataclasses import replace

from app.control import databases
from app.control.database import Control, connect_to_control
from app.control.names import check_name
from app.core.dsn import parse_dsn
from app.core.errors import Code, Failure, invalid
from app.core.model import Database, Tenant
from app.tenantdb.inspection import Report, hidden_column_warnings, identify, inspect
from app.tenantdb.provision import provisioned


async def add(
    control: Control, tenant: Tenant, database: Database, *, provision: bool = False, hide: Sequence[str] = ()
) -> list[Report]:
    database = replace(database, name=check_name("database", database.name))
    if any(existing.name == database.name for existing in tenant.databases):
        raise invalid(
            f"Tenant {tenant.name} already has a database called {database.name}.",
            "Change it with `gatepost db set`.",
        )
    return await save(control, tenant, database, provision=provision, hide=hide)


async def save(
    control: Control, tenant: Tenant, database: Database, *, provision: bool = False, hide: Sequence[str] = ()
) -> list[Report]:
    if not provision:
        if hide:
            raise invalid("--hide works only with --provision.", "Add it, or revoke the column from your own role.")
        return await _test_and_store(control, tenant, database)
    label = f"{tenant.name}_{database.name}"
    old = next((parse_dsn(each.url) for each in tenant.databases if each.name == database.name), None)
    async with provisioned(parse_dsn(database.url), label, database.schemas, hide, replaces=old) as (reader, warnings):
        reports = await _test_and_store(control, tenant, replace(database, url=reader.url))
    reports[0].warnings.extend(warnings)
    return reports


async def check(database: Database) -> list[Report]:
    """The reader's report, and then the writer's if there is one."""
    reader = await inspect(database)
    if not database.write_url:
        return [reader]
    writer = await inspect(database, writes=True)
    writer.warnings.extend(hidden_column_warnings(reader, writer))
    return [reader, writer]


async def _test_and_store(control: Control, tenant: Tenant, database: Database) -> list[Report]:
    database = replace(
        database,
        url=parse_dsn(database.url).url,
        write_url=database.write_url and parse_dsn(database.write_url).url,
    )
    reports = await check(database)
    logins = [report.login for report in reports]
    if len(set(logins)) < len(logins):
        raise invalid("The write URL uses the same role as the read URL.", "Give writes a separate role.")
    if await _own_login(control) in logins:
        raise Failure(
            Code.FORBIDDEN, "That is the control database's own login.", "Use another role, or `--provision`."
        )
    if sharers := await _sharing_tables(control, tenant, database, logins[0]):
        reports[0].warnings.append(
            f"The same schemas of this database also serve {', '.join(sharers)}. "
            "Unless tenants are meant to share these tables, confine each with --schema."
        )
    await databases.save(control, tenant.id, database, logins)
    return reports


async def _sharing_tables(control: Control, tenant: Tenant, database: Database, login: str) -> list[str]:
    dbname, schemas = parse_dsn(database.url).dbname, set(database.schemas)
    return [
        f"{owner}/{other.name}"
        for owner, other in await databases.on_server_of(control, login)
        if owner != tenant.name
        and parse_dsn(other.url).dbname == dbname
        and (not schemas or not other.schemas or schemas & set(other.schemas))
    ]


async def _own_login(control: Control) -> str:
    connection = await connect_to_control(control.dsn)
    try:
        return await identify(connection, control.dsn)
    finally:
        await connection.close()
