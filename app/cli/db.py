import shlex

from cyclopts import App

from app.cli.secrets import MayBeDash, given_or_read
from app.cli.shell import AsJson, Yes, confirm, managing, say, show
from app.core.names import fold
from app.core.spec import checked
from app.core.text import some
from app.manage import databases, tenants
from app.manage.specs import DatabaseChange
from app.postgres.driver.connection_setup import Overprivileged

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
    spec = checked(
        DatabaseChange,
        url=given_or_read(url, "URL"),
        write_url=write_url and given_or_read(write_url, "Write URL"),
        provision=provision,
        schemas=schema,
        hide=hide,
    )
    await _put("add", tenant, name, spec)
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
    default: bool = False,
) -> None:
    """Change a database's connection strings or schemas. It is tested as `add` does.

    Args:
        url: The reader's connection string, or with --provision an admin's. `-` reads it from stdin.
        write_url: The connection string of a separate role for writes. '' removes it.
        provision: Use the admin's connection string once, to bring the reader's grants up to date.
        schema: Confine the database to this schema. Can be repeated. '' lifts the confinement.
        hide: With --provision, withhold this table.column as well. Can be repeated.
        unhide: With --provision, stop withholding this table.column. Can be repeated.
        default: Use it for calls and packs that name no database.
    """
    spec = checked(
        DatabaseChange,
        url=given_or_read(url, "URL") if url else None,
        write_url=write_url and given_or_read(write_url, "Write URL"),
        provision=provision,
        schemas=schema and list(filter(None, schema)),
        hide=hide,
        unhide=unhide,
        default=default,
    )
    await _put("set", tenant, name, spec)
    say("Changed.")


@commands.command(name="list")
async def list_(tenant: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List the databases of one tenant, or of all. Passwords are never shown."""
    async with managing() as manager:
        rows = await databases.listing(manager, tenant)
    show(rows, as_json=as_json, empty="No databases yet. Add one with `gatepost db add TENANT NAME --url DSN`.")


@commands.command
async def check(tenant: str, name: str | None = None, /) -> None:
    """Explain what the roles of a tenant's databases can reach."""
    async with managing() as manager:
        owner = await tenants.get(manager, tenant)
        for database in [owner.database(name and fold(name))] if name or not owner.databases else owner.databases:
            print(f"{owner.name}/{database.name}")
            print("\n".join(f"  {line}" for line in await databases.check(manager, tenant, database.name)))


@commands.command
async def allow_function(tenant: str, name: str, function: str, /, *, remove: bool = False) -> None:
    """Let callers use a function that the guard would refuse.

    Args:
        function: Its name as the catalog has it, or schema.name.
        remove: Refuse it again.
    """
    async with managing() as manager:
        await databases.allow_function(manager, tenant, name, function, allowed=not remove)
    say("No longer allowed." if remove else "Allowed. A read still runs read-only and rolls back.")


@commands.command
async def identity_sql(tenant: str, name: str | None = None, /) -> None:
    """Print SQL that installs gatepost.actor(). It holds a secret key: pipe it to psql as an administrator."""
    async with managing() as manager:
        database = (await tenants.get(manager, tenant)).database(name and fold(name))
        print(await databases.identity_sql(manager, tenant, database.name))


@commands.command
async def rotate(tenant: str, name: str, /) -> None:
    """Give a provisioned reader a new password. Calls go on meanwhile."""
    async with managing() as manager:
        await databases.rotate(manager, tenant, name)
    say("Changed the password.")


@commands.command
async def remove(tenant: str, name: str, /, *, yes: Yes = False) -> None:
    """Forget a database. Its data and its roles stay as they are."""
    async with managing() as manager:
        if stopped := await databases.dependants(manager, await tenants.get(manager, tenant), name):
            say(f"These packs run on it, and will offer nothing: {some(stopped)}.")
        confirm(f"Remove database {fold(name)} from {fold(tenant)}?", yes=yes)
        await databases.remove(manager, tenant, name)
    say("Removed.")


async def _put(verb: str, tenant: str, name: str, spec: DatabaseChange) -> None:
    try:
        async with managing() as manager:
            notes = await databases.put(manager, tenant, name, spec, is_new=verb == "add")
    except Overprivileged as refusal:
        schemas = [word for schema in spec.schemas or () for word in ("--schema", schema)]
        command = shlex.join(["gatepost", "db", verb, tenant, name, "--url", "-", "--provision", *schemas])
        refusal.hint = (
            "Give writes a role that has only the privileges that they need."
            if refusal.writes
            else f"To create a least-privilege reader from it, run this and paste the same URL:\n  {command}"
        )
        raise
    for note in notes:
        say(note)
