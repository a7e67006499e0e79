from typing import Annotated

from cyclopts import App, Parameter

from app.cli.secrets import MayBeDash, given_or_read
from app.cli.shell import AsJson, Yes, cell, confirm, managing, say, show
from app.core.model import UPSTREAM_BYTES, UPSTREAM_SECONDS, Role
from app.core.spec import checked
from app.features.upstreams.checks import parse_headers
from app.manage import upstreams
from app.manage.specs import UpstreamSpec

commands = App(name="upstream", help="Attach other MCP servers to tenants.")


@commands.command
async def add(
    tenant: str,
    name: str,
    /,
    *,
    url: MayBeDash,
    header: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None,
    tool: list[str] | None = None,
    role: Role = "writer",
    timeout: float = UPSTREAM_SECONDS,
    max_bytes: int = UPSTREAM_BYTES,
    allow_http: bool = False,
) -> None:
    """Attach a Streamable HTTP MCP server, or replace the one of that name. Its tools appear as NAME_tool.

    Args:
        url: Its MCP address. `-` reads it from stdin.
        header: 'Name: value' to send with each request. Can be repeated. `-` reads one from stdin.
        tool: Offer only this tool, by the upstream's own name for it. Can be repeated.
        role: The least role that may use it.
        timeout: The seconds that one call may take.
        max_bytes: The largest answer to accept.
        allow_http: Allow http:// to a host that is not on loopback.
    """
    address = given_or_read(url, "URL")
    headers = parse_headers([given_or_read(line, "Header") for line in header or ()])
    limits = {"role": role, "timeout": timeout, "max_bytes": max_bytes, "allow_http": allow_http}
    async with managing() as manager:
        spec = checked(UpstreamSpec, url=address, headers=headers, tools=tool, **limits)
        notes = await upstreams.put(manager, tenant, name, spec)
    say("\n".join([*map(cell, notes), "Added."]))


@commands.command(name="list")
async def list_(tenant: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List upstreams and whether they answer. Credentials are never shown."""
    async with managing() as manager:
        rows = await upstreams.listing(manager, tenant)
    rows = rows if as_json else [row | {"tools": len(row["tools"])} for row in rows]
    show(rows, as_json=as_json, empty="No upstreams yet. Add one with `gatepost upstream add TENANT NAME --url URL`.")


@commands.command
async def remove(tenant: str, name: str, /, *, yes: Yes = False) -> None:
    """Detach an upstream."""
    async with managing() as manager:
        await upstreams.listing(manager, tenant)
        confirm(f"Remove upstream {name} from {tenant}?", yes=yes)
        await upstreams.remove(manager, tenant, name)
    say("Removed.")
