import shlex
from typing import Annotated, Literal

from cyclopts import App, Parameter

from app.cli.shell import AsJson, Yes, confirm, connected, require_change, say, show, tenant_or_all
from app.core.model import Role
from app.store import members, tenants

commands = App(name="member", help="Manage members and their roles.")


@commands.command
async def add(tenant: str, actor: str, /, *, role: Role = "reader", agent: bool = False) -> None:
    """Add a member to a tenant.

    Args:
        actor: A person's email address, or an agent's name.
        role: What the member may do.
        agent: The member is not a person, and so cannot approve writes.
    """
    async with connected() as control:
        await members.add(control, await tenants.find(control, tenant), actor, role, is_agent=agent)
    say(f"Added. Next: gatepost token create {shlex.join([tenant, actor])}")


@commands.command(name="list")
async def list_(tenant: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List the members of one tenant, or of all."""
    async with connected() as control:
        rows = await members.listing(control, await tenant_or_all(control, tenant))
    show(rows, as_json=as_json, empty="No members yet. Add one with `gatepost member add TENANT ACTOR`.")


@commands.command(name="set")
async def set_(
    tenant: str,
    actor: str,
    /,
    *,
    role: Role | None = None,
    status: Literal["active", "suspended"] | None = None,
    agent: Annotated[bool | None, Parameter(negative="--person")] = None,
) -> None:
    """Change a member's role, or suspend them.

    Args:
        role: What the member may do.
        status: A suspended member's credentials are refused.
        agent: Whether the member is an agent, which cannot approve writes, or a person.
    """
    require_change("member", role, status, agent)
    suspended = status == "suspended" if status else None
    async with connected() as control:
        tenant_id = await tenants.find(control, tenant)
        await members.change(control, tenant_id, actor, role=role, suspended=suspended, is_agent=agent)
    say("Changed.")


@commands.command
async def remove(tenant: str, actor: str, /, *, yes: Yes = False) -> None:
    """Remove a member and their tokens."""
    async with connected() as control:
        tenant_id = await tenants.find(control, tenant)
        await members.find(control, tenant_id, actor)
        confirm(f"Remove {actor} from {tenant}, with all of their tokens?", yes=yes)
        await members.remove(control, tenant_id, actor)
    say("Removed.")
