"""Reading a secret without leaving it in the shell's history."""

import sys
from getpass import getpass
from typing import Annotated

from cyclopts import Parameter

MayBeDash = Annotated[str, Parameter(allow_leading_hyphen=True)]


def given_or_read(value: str, what: str) -> str:
    """`-` stands for the next line of standard input."""
    if value != "-":
        return value
    return (getpass(f"{what}: ") if sys.stdin.isatty() else sys.stdin.readline()).removeprefix("\ufeff").strip()
