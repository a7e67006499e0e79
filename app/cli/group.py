from cyclopts import App

from app.cli.shell import AsJson, Yes, confirm, managing, say, show
from app.core.model import Role
from app.manage import groups
from app.manage.specs import GroupSpec

commands = App(name="group", help="Map an identity provider's groups to tenants.")


@commands.command
async def add(tenant: str, group: str, /, *, role: Role = "reader") -> None:
    """Let everyone in a group into a tenant. Each becomes a member when they first sign in.

    Args:
        group: Its name or id, exactly as the token's groups claim has it.
        role: What its people may do.
    """
    async with managing() as manager:
        await groups.put(manager, tenant, group, GroupSpec(role=role))
    say("Mapped.")


@commands.command(name="list")
async def list_(tenant: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List the mappings of one tenant, or of all."""
    async with managing() as manager:
        rows = await groups.listing(manager, tenant)
    show(rows, as_json=as_json, empty="No groups are mapped. Map one with `gatepost group add TENANT GROUP`.")


@commands.command
async def remove(tenant: str, group: str, /, *, yes: Yes = False) -> None:
    """Shut a group's people out of a tenant, and revoke their tokens and grants."""
    async with managing() as manager:
        await groups.listing(manager, tenant)
        confirm(f"Remove group {group} from {tenant}?", yes=yes)
        await groups.remove(manager, tenant, group)
    say("Removed. Those who are in no other mapped group have lost their tokens, grants and sessions.")
