import json

from cyclopts import App

from app.cli.pack_import import import_
from app.cli.shell import AsJson, Yes, confirm, managing, say, show
from app.core.model import Tenant
from app.core.names import check_name
from app.core.settings import LocalSettings
from app.features.packs.definition import Pack
from app.features.packs.file import PackFile
from app.features.packs.validation import validate_pack
from app.manage import packs, tenants
from app.server.local_tenant import local_tenant

commands = App(name="pack", help="Manage declared tools, resources and prompts.")
commands.command(import_, name="import")


@commands.command
async def add(tenant: str, file: str, /, *, database: str | None = None) -> None:
    """Check a pack against the tenant's database, then add it, or replace the one of its name.

    Args:
        tenant: One tenant, or several with commas between.
        file: A YAML file, or a pack that comes with Gatepost: dba, orders or real-estate.
        database: Add a copy for this database. Its tools' names start with the database's.
    """
    pack_file = PackFile.open(file, database and check_name("database", database))
    async with managing() as manager:
        notes = await packs.put(manager, tenant.split(","), pack_file)
    say("\n".join([*notes, f"Added {pack_file.pack.name}."]))


@commands.command
async def check(file: str, /, *, tenant: str | None = None) -> None:
    """Check a pack and prepare its statements on a real database. Nothing is changed.

    Args:
        tenant: Whose database to use. Default: DATABASE_URL, else the tenants that have the pack, else the only tenant.
    """
    pack_file, settings = PackFile.open(file), LocalSettings.load()
    use_local = settings.database_url and not tenant
    targets = [local_tenant(settings)] if use_local else await _stored_tenants(tenant, pack_file.pack.name)
    for target in targets:
        validation = await validate_pack(pack_file, target)
        say("\n".join([*validation.notes, f"{file} works for {target.name}."]))
    if not targets:
        say(f"{file} is well formed, but was not tried on a database. Pass --tenant, or set DATABASE_URL.")


@commands.command(name="list")
async def list_(tenant: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List the packs of one tenant, or of all."""
    async with managing() as manager:
        rows = await packs.listing(manager, tenant)
    show(rows, as_json=as_json, empty="No packs yet. Add one with `gatepost pack add TENANT FILE`.")


@commands.command(name="show")
async def show_(tenant: str, name: str, /) -> None:
    """Print a stored pack as YAML."""
    async with managing() as manager:
        print(await packs.text(manager, tenant, name), end="")


@commands.command
async def remove(tenant: str, name: str, /, *, yes: Yes = False) -> None:
    """Take a pack away from a tenant."""
    async with managing() as manager:
        await packs.text(manager, tenant, name)
        confirm(f"Remove pack {name} from {tenant}?", yes=yes)
        await packs.remove(manager, tenant, name)
    say("Removed.")


@commands.command
def schema() -> None:
    """Print the JSON Schema of a pack file, for editors."""
    print(json.dumps(Pack.model_json_schema(), indent=2))


async def _stored_tenants(name: str | None, pack_name: str) -> list[Tenant]:
    async with managing() as manager:
        users = [row["tenant"] for row in await packs.listing(manager, None) if row["name"] == pack_name]
        candidates = [row["name"] for row in await tenants.listing(manager) if row["databases"]]
        names = [name] if name else users or (candidates if len(candidates) == 1 else [])
        return [await tenants.get(manager, each) for each in names]
