"""Reading a secret without leaving it in the shell's history."""

import sys
from getpass import getpass
from typing import Annotated

from cyclopts import Parameter

from app.core.errors import invalid

MayBeDash = Annotated[str, Parameter(allow_leading_hyphen=True)]
OwnToken = Annotated[
    str, Parameter(env_var="MCP_TOKEN", allow_leading_hyphen=True, help="Your own token. `-` reads it from stdin.")
]


def given_or_read(value: str, what: str) -> str:
    """`-` stands for the next line of standard input."""
    try:
        secret = _read(what) if value == "-" else value
        secret.encode()
    except UnicodeError:
        raise invalid(f"{what} is not valid UTF-8 text.", "Paste it again, or save its file as UTF-8.") from None
    return secret


def _read(what: str) -> str:
    try:
        line = getpass(f"{what}: ") if sys.stdin.isatty() else sys.stdin.readline()
    except EOFError:
        line = ""
    if not (secret := line.removeprefix("\ufeff").strip()):
        raise invalid(f"{what} was expected on standard input, which gave nothing.", "Pipe it in, or paste it.")
    return secret
