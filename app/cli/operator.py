from typing import Annotated

from cyclopts import App, Parameter

from app.cli.secrets import MayBeDash, given_or_read
from app.cli.shell import AsJson, managing, say, show
from app.core.errors import invalid
from app.core.text import counted
from app.manage import operators

commands = App(name="operator", help="Manage operators' tokens and console sessions.")
token = App(name="token", help="Tokens for the HTTP API. They reach every tenant there, and nothing at /mcp.")
session = App(name="session", help="Operators' sessions in the console.")
commands.command(token)
commands.command(session)


@token.command
async def create(name: str, /, *, expires: str = "90d") -> None:
    """Print a new token. It is shown only this once.

    Args:
        name: Whose or what for, as the audit log will show it.
        expires: How long it lasts, such as 12h or 90d.
    """
    async with managing() as manager:
        print((await operators.create_token(manager, name, expires)).secret)


@token.command(name="list")
async def list_tokens(*, as_json: AsJson = False) -> None:
    """List the tokens by their ids."""
    async with managing() as manager:
        rows = await operators.tokens(manager)
    show(rows, as_json=as_json, empty="No operator tokens yet. Make one with `gatepost operator token create NAME`.")


@token.command
async def revoke(id_or_name: MayBeDash, /) -> None:
    """Revoke a token, or all of one name, with those that they made. `-` reads the token itself from stdin."""
    async with managing() as manager:
        ids = await operators.revoke_token(manager, given_or_read(id_or_name, "Token"))
    say(f"Revoked {', '.join(ids)}." if ids else "It was revoked already.")


@session.command(name="list")
async def list_sessions(*, as_json: AsJson = False) -> None:
    """List the open sessions and the unused links."""
    async with managing() as manager:
        show(await operators.sessions(manager), as_json=as_json, empty="No operator is signed in.")


@session.command
async def end(session_id: str | None = None, /, *, every: Annotated[bool, Parameter(name="--all")] = False) -> None:
    """Sign an operator out.

    Args:
        every: End every session and unused link.
    """
    if bool(session_id) == every:
        raise invalid("Name one session, or pass --all.", "See `gatepost operator session list`.")
    async with managing() as manager:
        say(f"Ended {counted(await operators.end_sessions(manager, session_id or None), 'session')}.")
