import shlex
import sys
from typing import Annotated, Literal

from cyclopts import App, Parameter

from app.cli.shell import AsJson, TakeOver, Yes, confirm, managing, require_change, say, show
from app.core.errors import invalid
from app.core.model import Role
from app.core.text import visible
from app.manage import members
from app.manage.operation import Manager
from app.manage.specs import MemberSpec

commands = App(name="member", help="Manage members and their roles.")


@commands.command
async def add(tenant: str, actor: str, /, *, role: Role = "reader", agent: bool = False) -> None:
    """Add a member to a tenant.

    Args:
        actor: A person's email address, or an agent's name.
        role: What the member may do.
        agent: The member is not a person, and so cannot approve writes.
    """
    async with managing() as manager:
        await members.add(manager, tenant, actor, MemberSpec(role=role, agent=agent))
    say(f"Added. Next: gatepost token create {shlex.join([tenant, actor])}")


@commands.command(name="list")
async def list_(tenant: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List the members of one tenant, or of all."""
    async with managing() as manager:
        rows = await members.listing(manager, tenant)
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
    take_over: TakeOver = False,
    yes: Yes = False,
) -> None:
    """Change a member's role, or suspend them.

    Args:
        role: What the member may do.
        status: A suspended member's credentials are refused.
        agent: Whether the member is an agent, which cannot approve writes, or a person.
    """
    require_change("member", role, status, agent)
    spec = MemberSpec(role=role, agent=agent, suspended=status == "suspended" if status else None)
    async with managing() as manager:
        affects_tokens = members.ends_authority(spec) and await list_issued(manager, tenant, actor, take_over=take_over)
        # A script that suspends somebody must not be held up.
        if affects_tokens and sys.stdin.isatty():
            confirm("Go on?", yes=yes)
        await members.change(manager, tenant, actor, spec, take_over=take_over)
    say("Changed.")


@commands.command
async def remove(
    tenant: str | None = None,
    actor: str | None = None,
    /,
    *,
    everywhere: str | None = None,
    take_over: TakeOver = False,
    yes: Yes = False,
) -> None:
    """Remove a member and their tokens.

    Args:
        everywhere: In place of TENANT ACTOR: the actor to remove from every tenant.
    """
    if not (who := everywhere or actor) or (everywhere and tenant):
        raise invalid("It is not clear whom to remove.", "Give TENANT ACTOR, or --everywhere ACTOR.")
    async with managing() as manager:
        names = [tenant] if tenant else await members.tenants_of(manager, who)
        for name in names:
            await list_issued(manager, name, who, take_over=take_over)
        confirm(f"Remove {who} from {', '.join(names)}, with all of their tokens?", yes=yes)
        if tenant:
            await members.remove(manager, tenant, who, take_over=take_over)
            say("Removed.")
        else:
            names = await members.remove_everywhere(manager, who, take_over=take_over)
            say(f"Removed from {', '.join(names)}. A mapped group lets them in again, so close their account too.")


async def list_issued(manager: Manager, tenant: str, actor: str, *, take_over: bool) -> bool:
    if issued := await members.issued_by(manager, tenant, actor):
        outcome = "keep working" if take_over else "stop for good, unless you pass --take-over"
        say(f"These tokens, which {actor} issued in {tenant}, {outcome}:")
        say("\n".join(visible(f"  {each['id']}  {each['actor']}  {each['label']}") for each in issued))
    return bool(issued)
