from cyclopts import App

from app.cli.member import list_issued
from app.cli.shell import AsJson, TakeOver, Yes, confirm, managing, say, show
from app.core.model import Role
from app.manage import groups
from app.manage.specs import GroupSpec

commands = App(name="group", help="Map an identity provider's groups to tenants.")


@commands.command
async def add(tenant: str, group: str, /, *, role: Role = "reader", take_over: TakeOver = False) -> None:
    """Let everyone in a group into a tenant. Each becomes a member when they first sign in.

    Args:
        group: Its name or id, exactly as the token's groups claim has it.
        role: What its people may do.
    """
    async with managing() as manager:
        for actor in await groups.admins(manager, tenant, group) if role != "admin" else ():
            await list_issued(manager, tenant, actor, take_over=take_over)
        await groups.put(manager, tenant, group, GroupSpec(role=role), take_over=take_over)
    say("Mapped.")


@commands.command(name="list")
async def list_(tenant: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List the mappings of one tenant, or of all."""
    async with managing() as manager:
        rows = await groups.listing(manager, tenant)
    show(rows, as_json=as_json, empty="No groups are mapped. Map one with `gatepost group add TENANT GROUP`.")


@commands.command
async def remove(tenant: str, group: str, /, *, take_over: TakeOver = False, yes: Yes = False) -> None:
    """Shut a group's people out of a tenant, and revoke their tokens and grants."""
    async with managing() as manager:
        for actor in await groups.admins(manager, tenant, group):
            await list_issued(manager, tenant, actor, take_over=take_over)
        confirm(f"Remove group {group} from {tenant}?", yes=yes)
        await groups.remove(manager, tenant, group, take_over=take_over)
    say("Removed. Those who are in no other mapped group have lost their tokens, grants and sessions.")
