from typing import Literal

from cyclopts import App

from app.cli.secrets import MayBeDash, given_or_read
from app.cli.shell import AsJson, connected, say, show, tenant_or_all
from app.core.codec import dumps
from app.core.durations import parse_duration
from app.core.model import Scope
from app.store import tenants, tokens

commands = App(name="token", help="Create, list and revoke tokens.")

ScopeName = Literal["db:read", "db:write", "packs", "tasks", "upstreams", "admin"]


@commands.command
async def create(
    tenant: str,
    actor: str,
    /,
    *,
    scope: list[ScopeName] | None = None,
    expires: str = "90d",
    label: str = "",
    oauth_client: bool = False,
) -> None:
    """Print a new token. It is shown only this once. A missing member is added as a reader.

    Args:
        scope: Narrow the token to this scope. Can be repeated.
        expires: How long it lasts, such as 12h or 90d.
        label: A note on what it is for.
        oauth_client: Print an agent's client id and secret instead, for OAuth's client credentials grant.
    """
    scopes, life = [Scope(name) for name in scope or ()], parse_duration(expires)
    async with connected() as control:
        tenant_id = await tenants.find(control, tenant)
        issued = await tokens.issue(
            control, tenant_id, actor, "client" if oauth_client else "personal", scopes, life, label
        )
    print(dumps({"client_id": issued.id, "client_secret": issued.secret}) if oauth_client else issued.secret)


@commands.command(name="list")
async def list_(tenant: str | None = None, actor: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List tokens and OAuth grants by their ids."""
    async with connected() as control:
        rows = await tokens.listing(control, await tenant_or_all(control, tenant), actor)
    columns = ("id", "tenant", "actor", "kind", "label", "scopes", "status", "expires_at", "last_used_at")
    show(
        rows,
        as_json=as_json,
        columns=columns,
        empty="No tokens yet. Make one with `gatepost token create TENANT ACTOR`.",
    )


@commands.command
async def revoke(token_or_id: MayBeDash, /) -> None:
    """Revoke a token at once. `-` reads it from stdin."""
    async with connected() as control:
        say(f"Revoked {await tokens.revoke(control, given_or_read(token_or_id, 'Token'))}.")
