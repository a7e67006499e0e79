import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from app.cli.secrets import OwnToken, given_or_read
from app.cli.shell import AsJson, Yes, cell, confirm, managing, say, show
from app.core.codec import Json, dumps
from app.core.errors import invalid
from app.core.text import visible
from app.features.tasks import views
from app.features.tasks.actions import check_access, perform
from app.features.tasks.board import Board
from app.identity.authenticator import authenticate_once

commands = App(name="task", help="Work on your tenant's tasks, with your own token.")

Lease = Annotated[str, Parameter(env_var="MCP_LEASE", help="What `gatepost task claim` printed.")]
_COLUMNS = ("task_id", "status", "priority", "assignee", "holder", "expires_at", "title")


@commands.command
async def create(
    title: str,
    /,
    *,
    description: str | None = None,
    priority: int = 0,
    depends_on: list[str] | None = None,
    assignee: str | None = None,
    key: str | None = None,
    token: OwnToken = "-",
) -> None:
    """Add a task and print its id.

    Args:
        description: What to do, and what done means.
        priority: Higher is claimed first.
        depends_on: The id of a task to finish first. Can be repeated.
        assignee: The only member who may claim it.
        key: One key makes one task, however often it is given.
    """
    details = {"description": description, "priority": priority, "depends_on": depends_on, "assignee": assignee}
    print((await _perform(token, "create_task", title=title, key=key, **details))["task_id"])


@commands.command(name="list")
async def list_(
    tenant: str | None = None,
    /,
    *,
    status: views.Status | None = None,
    assignee: str | None = None,
    holder: str | None = None,
    limit: int = 100,
    token: OwnToken = "-",
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first.

    Args:
        tenant: For an operator, who then needs no token.
        status: Only these.
        assignee: Only this member's.
        holder: Only those that this member holds.
        limit: The most to show.
    """
    if limit < 1:
        raise invalid("--limit must be at least 1.", "Raise it.")
    async with managing() as manager:
        if tenant:
            tenant_id = await manager.tenant_id("operator", tenant)
        else:
            caller = await authenticate_once(manager.control, given_or_read(token, "Your token"))
            check_access(caller)
            tenant_id = caller.tenant.id
        page = await views.listing(
            manager.control, tenant_id, sys.maxsize, status=status, assignee=assignee, holder=holder, limit=limit
        )
    rows = [dict.fromkeys(_COLUMNS) | task for task in page["tasks"]]
    show(rows, as_json=as_json, columns=_COLUMNS, empty="No tasks. Add one with `gatepost task create TITLE`.")
    if "cursor" in page:
        say("There are older ones. Raise --limit to see them.")


@commands.command(name="show")
async def show_(
    task_id: str, /, *, artifact: int | None = None, token: OwnToken = "-", as_json: AsJson = False
) -> None:
    """Show a task with its thread, artifacts and receipt.

    Args:
        artifact: Print just this artifact, by its number.
    """
    token = given_or_read(token, "Your token")
    task = page = await _perform(token, "get_task", task_id=task_id, artifact=artifact)
    while cursor := page.pop("cursor", None):
        page = await _perform(token, "get_task", task_id=task_id, cursor=cursor)
        task["thread"][:0] = page["thread"]
    if as_json:
        print(dumps(task))
    elif artifact:
        text = task.get("url") or task["content"]
        print(visible(text, keep="\n") if sys.stdout.isatty() else text, end="")
    else:
        for name, value in task.items():
            for entry in value if name in {"thread", "artifacts"} else [{name: value}]:
                print(f"{name:<13}", *(cell(part) for key, part in entry.items() if key != "content"), sep="  ")


@commands.command
async def claim(task_id: str | None = None, /, *, lease_seconds: int | None = None, token: OwnToken = "-") -> None:
    """Take a task, or the best ready one, and print its id and lease as JSON.

    Args:
        lease_seconds: From 30 to 14400. Default: 2700.
    """
    print(dumps(await _perform(token, "claim_task", task_id=task_id, lease_seconds=lease_seconds)))


@commands.command
async def renew(task_id: str, /, *, lease: Lease, note: str | None = None, token: OwnToken = "-") -> None:
    """Restart your lease's time.

    Args:
        note: Progress so far.
    """
    renewed = await _perform(token, "renew_lease", task_id=task_id, lease=lease, note=note)
    say(f"It is yours until {cell(renewed['expires_at'])}.")


@commands.command
async def attach(
    task_id: str, name: str, /, *, lease: Lease, file: Path | None = None, url: str | None = None, token: OwnToken = "-"
) -> None:
    """Attach a text file or a link, and print its SHA-256.

    Args:
        file: Up to 64 KiB of UTF-8.
        url: A link, in place of a file.
    """
    try:
        content = file.read_bytes().decode() if file else None
    except (OSError, UnicodeDecodeError) as error:
        raise invalid(f"{file} cannot be read as UTF-8 text: {error}.", "Give another file, or --url.") from None
    added = await _perform(token, "add_artifact", task_id=task_id, lease=lease, name=name, content=content, url=url)
    print(added["sha256"])


@commands.command
async def handoff(task_id: str, /, *, lease: Lease, note: str, to: str | None = None, token: OwnToken = "-") -> None:
    """Give up your lease and pass the task on.

    Args:
        note: What is done and what is left.
        to: A member. Default: the queue.
    """
    handed = await _perform(token, "handoff_task", task_id=task_id, lease=lease, note=note, to=to)
    say(f"Handed to {handed['assignee'] or 'the queue'}.")


@commands.command
async def complete(task_id: str, /, *, lease: Lease, summary: str, token: OwnToken = "-") -> None:
    """Finish a task and print its signed receipt.

    Args:
        summary: What you did.
    """
    print((await _perform(token, "complete_task", task_id=task_id, lease=lease, summary=summary))["receipt"])


@commands.command
async def review(
    task_id: str,
    verdict: Literal["accept", "reopen", "cancel"],
    /,
    *,
    note: str | None = None,
    token: OwnToken = "-",
    yes: Yes = False,
) -> None:
    """Accept another member's work, reopen a task, or cancel one.

    Args:
        note: Why.
    """
    token = given_or_read(token, "Your token")
    confirm(f"Cancel {task_id}?", yes=yes or verdict != "cancel")
    say(f"It is now {(await _perform(token, 'review_task', task_id=task_id, verdict=verdict, note=note))['status']}.")


async def _perform(token: str, action: str, /, **arguments: object) -> Json:
    token = given_or_read(token, "Your token")
    async with managing() as manager:
        return await perform(
            Board(manager.control), await authenticate_once(manager.control, token), action, **arguments
        )
