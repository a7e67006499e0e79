from typing import Literal

from cyclopts import App

from app.cli.secrets import MayBeDash, given_or_read
from app.cli.shell import AsJson, managing, say, show
from app.core.codec import dumps
from app.core.spec import checked
from app.manage import tokens
from app.manage.specs import TokenSpec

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
    """Print a new token. It is shown only this once. Somebody who was never a member is added as a reader.

    Args:
        scope: Narrow the token to this scope. Can be repeated.
        expires: How long it lasts, such as 12h or 90d.
        label: A note on what it is for.
        oauth_client: Print an agent's client id and secret instead, for OAuth's client credentials grant.
    """
    spec = checked(TokenSpec, actor=actor, scopes=scope, expires=expires, label=label, oauth_client=oauth_client)
    async with managing() as manager:
        issued = await tokens.create(manager, tenant, spec)
    print(dumps({"client_id": issued.id, "client_secret": issued.secret}) if oauth_client else issued.secret)


@commands.command(name="list")
async def list_(tenant: str | None = None, actor: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List tokens and OAuth grants by their ids."""
    async with managing() as manager:
        rows = await tokens.listing(manager, tenant, actor)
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
    async with managing() as manager:
        say(f"Revoked {await tokens.revoke(manager, given_or_read(token_or_id, 'Token'))}.")
