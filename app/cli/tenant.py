from typing import Literal

from cyclopts import App

from app.cli.shell import AsJson, Yes, cell, confirm, managing, require_change, say, show
from app.core.codec import dumps
from app.core.model import WriteMode
from app.core.spec import checked
from app.manage import tenants
from app.manage.specs import TenantSettings

commands = App(name="tenant", help="Manage tenants and their limits.")


@commands.command
async def add(name: str, /) -> None:
    """Add a tenant."""
    async with managing() as manager:
        await tenants.add(manager, name)
    say(f"Added. Next: gatepost db add {name} main --url DSN --provision")


@commands.command(name="list")
async def list_(*, as_json: AsJson = False) -> None:
    """List the tenants."""
    async with managing() as manager:
        rows = await tenants.listing(manager)
    columns = ("name", "suspended", "databases", "members", "writes", "tasks")
    show(
        rows,
        as_json=as_json,
        columns=columns,
        empty="No tenants yet. Add one with `gatepost tenant add NAME`.",
    )


@commands.command(name="show")
async def show_(name: str, /, *, as_json: AsJson = False) -> None:
    """Show a tenant's settings and limits."""
    async with managing() as manager:
        [tenant] = await tenants.listing(manager, name)
    print(dumps(tenant) if as_json else "\n".join(f"{key:<18}{cell(value)}" for key, value in tenant.items()))


@commands.command(name="set")
async def set_(
    name: str,
    /,
    *,
    actor_rate: int | None = None,
    tenant_rate: int | None = None,
    max_rows: int | None = None,
    max_result_bytes: int | None = None,
    timeout: float | None = None,
    connections: int | None = None,
    tasks: Literal["on", "off"] | None = None,
    writes: WriteMode | None = None,
) -> None:
    """Change a tenant's limits and settings.

    Args:
        actor_rate: Calls a minute for each member. 0 means no limit.
        tenant_rate: Calls a minute for the whole tenant. 0 means no limit.
        max_rows: The most rows in one result.
        max_result_bytes: The most bytes in one result.
        timeout: Seconds that a statement may run.
        connections: Database connections in each gateway process.
        tasks: Whether the task tools are offered.
        writes: What a write needs: the caller's confirmation, or an admin's approval too.
    """
    limits = {
        "actor_rate": actor_rate,
        "tenant_rate": tenant_rate,
        "max_rows": max_rows,
        "max_result_bytes": max_result_bytes,
        "timeout": timeout,
        "connections": connections,
    }
    require_change("tenant", *limits.values(), tasks, writes)
    async with managing() as manager:
        await tenants.change(manager, name, checked(TenantSettings, limits=limits, writes=writes, tasks=tasks))
    say("Changed.")


@commands.command
async def suspend(name: str, /) -> None:
    """Refuse all of a tenant's credentials until it is resumed."""
    async with managing() as manager:
        await tenants.change(manager, name, TenantSettings(suspended=True))
    say("Suspended.")


@commands.command
async def resume(name: str, /) -> None:
    """Lift a suspension."""
    async with managing() as manager:
        await tenants.change(manager, name, TenantSettings(suspended=False))
    say("Resumed.")


@commands.command
async def remove(name: str, /, *, yes: Yes = False) -> None:
    """Remove a tenant. Its own databases and its audit records stay."""
    async with managing() as manager:
        await tenants.listing(manager, name)
        confirm(f"Remove tenant {name} with all of its members, tokens, tasks and settings?", yes=yes)
        await tenants.remove(manager, name)
    say("Removed.")
