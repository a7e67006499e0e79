import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from cyclopts import App

from app.cli.secrets import MayBeDash, given_or_read
from app.cli.shell import AsJson, Yes, confirm, connected, say, show, tenant_or_all
from app.core.errors import invalid
from app.core.model import Database
from app.postgres import identity
from app.postgres.driver.connection_setup import Overprivileged
from app.postgres.provision import registration
from app.postgres.provision.inspection import Report
from app.store import databases, tenants
from app.store.names import fold

commands = App(name="db", help="Manage tenants' databases.")


@commands.command
async def add(
    tenant: str,
    name: str,
    /,
    *,
    url: MayBeDash,
    write_url: MayBeDash | None = None,
    provision: bool = False,
    schema: list[str] | None = None,
    hide: list[str] | None = None,
) -> None:
    """Test a database's connection and role, and register it.

    Args:
        url: The reader's connection string, or with --provision an admin's. `-` reads it from stdin.
        write_url: The connection string of a separate role for writes.
        provision: Use the admin's connection string once, to create a least-privilege reader.
        schema: Confine the database to this schema. Can be repeated.
        hide: With --provision, withhold this table.column. Can be repeated.
    """
    database = Database(
        name,
        given_or_read(url, "URL"),
        write_url and given_or_read(write_url, "Write URL"),
        tuple(schema or ()),
    )
    async with connected() as control:
        owner = await tenants.get(control, tenant)
        with _suggesting_provision("add", tenant, database):
            _report(await registration.add(control, owner, database, provision=provision, hide=hide or ()))
    say(f"Added. Next: gatepost token create {tenant} ACTOR")


@commands.command(name="set")
async def set_(
    tenant: str,
    name: str,
    /,
    *,
    url: MayBeDash | None = None,
    write_url: MayBeDash | None = None,
    provision: bool = False,
    schema: list[str] | None = None,
    hide: list[str] | None = None,
    unhide: list[str] | None = None,
) -> None:
    """Change a database's connection strings or schemas. It is tested as `add` does.

    Args:
        url: The reader's connection string, or with --provision an admin's. `-` reads it from stdin.
        write_url: The connection string of a separate role for writes. '' removes it.
        provision: Use the admin's connection string once, to bring the reader's grants up to date.
        schema: Confine the database to this schema. Can be repeated. '' lifts the confinement.
        hide: With --provision, withhold this table.column as well. Can be repeated.
        unhide: With --provision, stop withholding this table.column. Can be repeated.
    """
    if provision and not url:
        raise invalid("--provision needs an admin's connection string, and none is kept.", "Add --url - and paste it.")
    async with connected() as control:
        owner = await tenants.get(control, tenant)
        old = owner.database(fold(name))
        database = replace(
            old,
            url=given_or_read(url, "URL") if url else old.url,
            write_url=old.write_url if write_url is None else given_or_read(write_url, "Write URL") or None,
            schemas=old.schemas if schema is None else tuple(filter(None, schema)),
        )
        with _suggesting_provision("set", tenant, database):
            columns = {"hide": hide or (), "unhide": unhide or ()}
            _report(await registration.save(control, owner, database, provision=provision, **columns))
    say("Changed.")


@commands.command(name="list")
async def list_(tenant: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List the databases of one tenant, or of all. Passwords are never shown."""
    async with connected() as control:
        rows = await databases.listing(control, await tenant_or_all(control, tenant))
    show(rows, as_json=as_json, empty="No databases yet. Add one with `gatepost db add TENANT NAME --url DSN`.")


@commands.command
async def check(tenant: str, name: str | None = None, /) -> None:
    """Explain what the roles of a tenant's databases can reach."""
    async with connected() as control:
        owner = await tenants.get(control, tenant)
    for database in [owner.database(name and fold(name))] if name or not owner.databases else owner.databases:
        print(f"{owner.name}/{database.name}")
        for report in await registration.check(database):
            print("\n".join(f"  {line}" for line in report.lines))


@commands.command
async def allow_function(tenant: str, name: str, function: str, /, *, remove: bool = False) -> None:
    """Let callers use a function that the guard would refuse.

    Args:
        function: Its name as the catalog has it, or schema.name.
        remove: Refuse it again.
    """
    async with connected() as control:
        tenant_id = await tenants.find(control, tenant)
        await databases.allow_function(
            control, tenant_id, name, function.strip().removesuffix("()"), allowed=not remove
        )
    say("No longer allowed." if remove else "Allowed. A read still runs read-only and rolls back.")


@commands.command
async def identity_sql(tenant: str, name: str | None = None, /) -> None:
    """Print SQL that installs gatepost.actor(). It holds a secret key: pipe it to psql as an administrator."""
    async with connected() as control:
        owner = await tenants.get(control, tenant)
        database = owner.database(name and fold(name))
        roles = [report.role for report in await registration.check(database)]
        key = database.identity_key or identity.new_key()
        await databases.set_identity_key(control, owner.id, database.name, key)
    print(identity.installation(key, roles))


@commands.command
async def remove(tenant: str, name: str, /, *, yes: Yes = False) -> None:
    """Forget a database. Its data and its roles stay as they are."""
    async with connected() as control:
        owner = await tenants.get(control, tenant)
        confirm(f"Remove database {owner.database(fold(name)).name} from {owner.name}?", yes=yes)
        await databases.remove(control, owner.id, name)
    say("Removed.")


@contextmanager
def _suggesting_provision(verb: str, tenant: str, database: Database) -> Iterator[None]:
    try:
        yield
    except Overprivileged as refusal:
        schemas = [word for schema in database.schemas for word in ("--schema", schema)]
        command = shlex.join(["gatepost", "db", verb, tenant, database.name, "--url", "-", "--provision", *schemas])
        refusal.hint = (
            "Give writes a role that has only the privileges that they need."
            if refusal.writes
            else f"To create a least-privilege reader from it, run this and paste the same URL:\n  {command}"
        )
        raise


def _report(reports: list[Report]) -> None:
    for report in reports:
        say("\n".join(report.lines))
