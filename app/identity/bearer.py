"""Reading the Authorization header, and saying exactly what is wrong with it."""

import re

from app.core.errors import Unauthenticated
from app.store.tokens import TOKEN

_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)
_PLACEHOLDER = re.compile(r"\$\{?[\w:]+\}?|%\w+%")


def split(header: str | None) -> tuple[str, str]:
    scheme, _, token = (header or "").strip().partition(" ")
    return scheme.lower(), token.strip()


def is_jwt(scheme: str, token: str) -> bool:
    return scheme == "bearer" and bool(_JWT.fullmatch(token))


def check_token(scheme: str, token: str) -> None:
    if scheme == "bearer" and TOKEN.fullmatch(token):
        return
    if not scheme:
        raise Unauthenticated("missing", "The token is missing. Send the header `Authorization: Bearer gp_...`.")
    if _PLACEHOLDER.fullmatch(token or scheme):
        raise Unauthenticated(
            "uninterpolated",
            "The header holds an un-interpolated placeholder, such as ${env:MCP_TOKEN}, in place of the token. "
            "Start the editor from a shell that has the variable, or put the token itself into its "
            "configuration with `gatepost connect --token -`.",
        )
    if scheme == "bearer" and not token:
        raise Unauthenticated("missing", "The token is missing after `Bearer`. Is its environment variable empty?")
    raise Unauthenticated(
        "malformed",
        "The Authorization header is malformed. It must be `Bearer`, a space, and the whole token: "
        "46 characters that start with gp_.",
    )
