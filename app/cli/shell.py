"""What commands share: results go to stdout, and messages to stderr."""

import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Annotated, Any

from cyclopts import Parameter

from app.core.codec import Json, dumps
from app.core.errors import invalid
from app.core.settings import Settings
from app.core.text import as_text, visible
from app.manage.operation import Manager
from app.manage.principal import Principal
from app.server.storage import ready_control, with_storage

AsJson = Annotated[bool, Parameter(name="--json", help="Print one JSON object a line.")]
Yes = Annotated[bool, Parameter(name=["--yes", "-y"], help="Do not ask first.")]
TakeOver = Annotated[bool, Parameter(help="Keep the tokens that an admin issued to others, which would stop.")]


@asynccontextmanager
async def managing() -> AsyncIterator[Manager]:
    """Whoever has the control database is an operator."""
    given = Settings.load()
    if not given.database_url and not os.path.lexists(given.data_dir):
        # Someone who forgot the variable would otherwise wonder where their tenants went.
        say(f"GATEPOST_DATABASE_URL is not set, so a private PostgreSQL is being created in {given.data_dir}.")
    with with_storage(given) as settings:
        async with ready_control(settings) as control:
            yield Manager(control, Principal.at_command_line())


def say(message: str) -> None:
    print(message, file=sys.stderr)


def require_change(noun: str, *options: object) -> None:
    if all(option is None for option in options):
        raise invalid("No change was asked for.", f"See the options in `gatepost {noun} set --help`.")


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in {"y", "yes"}:
        raise invalid("Nothing was changed.", "Answer y, or pass --yes.")


def show(rows: Sequence[Json], *, as_json: bool, empty: str, columns: Sequence[str] = ()) -> None:
    if not rows:
        say(empty)
    elif as_json:
        print("\n".join(map(dumps, rows)))
    else:
        names = columns or list(rows[0])
        lines = [[name.upper() for name in names], *([cell(row[name]) for name in names] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def cell(value: Any) -> str:
    """Callers' text is shown with its control characters escaped, so that it cannot drive the terminal."""
    match value:
        case None | "" | [] | ():
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}Z"
        case list() | tuple():
            return ",".join(map(cell, value))
    return visible(as_text(value))
