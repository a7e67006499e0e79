"""The names of provisioned roles."""

import re
import secrets

from app.core.dsn import parse_dsn
from app.core.model import Database

# A pooler may route by a suffix on the user name, as in postgres.PROJECT or user@server.
_OURS = re.compile(r"(gatepost_[a-z0-9_]+_[0-9a-f]{8})(?:[.@].*)?")


def new_name(label: str) -> str:
    return f"gatepost_{label.replace('-', '_')[:44]}_{secrets.token_hex(4)}"


def provisioned_name(database: Database) -> str | None:
    """The reader's role, if provisioning made it."""
    found = _OURS.fullmatch(parse_dsn(database.url).user)
    return found[1] if found else None
