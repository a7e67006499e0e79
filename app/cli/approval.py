from cyclopts import App

from app.cli.secrets import OwnToken, given_or_read
from app.cli.shell import AsJson, managing, say, show
from app.core.errors import missing
from app.core.text import visible
from app.identity.authenticator import authenticate_once
from app.manage import approvals
from app.manage.operation import Manager
from app.manage.principal import Principal

commands = App(name="approval", help="Decide on writes that wait for an admin.")


@commands.command(name="list")
async def list_(tenant: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List the writes that are waiting."""
    async with managing() as manager:
        rows = await approvals.pending(manager, tenant)
    show(rows, as_json=as_json, columns=("id", "tenant", "actor", "created_at", "summary"), empty="Nothing is waiting.")


@commands.command(name="show")
async def show_(approval_id: str, /) -> None:
    """Show a waiting write's statement and plan."""
    async with managing() as manager:
        text = await _request(manager, approval_id)
    if not text:
        raise missing("waiting write", approval_id)
    print(text)


@commands.command
async def approve(approval_id: str, /, *, token: OwnToken = "-") -> None:
    """Let the caller preview and commit this write once, within an hour."""
    await _decide(approval_id, token, approve=True)
    say("Approved. The caller can now make the same call again.")


@commands.command
async def deny(approval_id: str, /, *, token: OwnToken = "-", note: str = "") -> None:
    """Refuse this write.

    Args:
        note: The reason, which the caller is shown.
    """
    await _decide(approval_id, token, approve=False, note=note)
    say("Denied.")


async def _decide(approval_id: str, token: str, *, approve: bool, note: str = "") -> None:
    async with managing() as manager:
        if text := await _request(manager, approval_id):
            say(text)
        approver = await authenticate_once(manager.control, given_or_read(token, "Your token"))
        as_approver = Manager(manager.control, Principal.member(approver))
        await approvals.decide(as_approver, approver.tenant.name, approval_id, approve=approve, note=note)


async def _request(manager: Manager, approval_id: str) -> str | None:
    for waiting in await approvals.pending(manager, None):
        if waiting["id"] == approval_id.strip():
            text = "{actor} in tenant {tenant} asks to run this.\n{summary}\n{plan}".format_map(waiting)
            return "\n".join(visible(line) for line in text.split("\n") if line)
    return None
