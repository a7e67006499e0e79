"""The caller's identity inside PostgreSQL. identity.sql is the database's half."""

import hashlib
import secrets
from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files

KEY_TABLE = "gatepost_identity_key"
ENTER = "select gatepost.enter($1, $2)"
IS_INSTALLED = """
select to_json(exists (
    select from pg_proc p join pg_namespace n on n.oid = p.pronamespace
    where nspname = 'gatepost' and proname = 'enter'))
"""


def new_key() -> str:
    """An inner and an outer key of one SHA-256 block each, so that a MAC needs no extension."""
    return secrets.token_hex(128)


@lru_cache(maxsize=4096)
def proof(key: str, actor: str) -> str:
    secret = bytes.fromhex(key)
    inner = hashlib.sha256(secret[:64] + f"enter {actor}".encode()).digest()
    return hashlib.sha256(secret[64:] + inner).hexdigest()


def installation(key: str, roles: Sequence[str]) -> str:
    logins = ", ".join("'" + role.replace("'", "''") + "'" for role in roles)
    return (
        f"{(files(__package__) / 'identity.sql').read_text(encoding='utf-8')}\n"
        f"insert into gatepost.{KEY_TABLE}\n"
        f"select unnest(array[{logins}]), decode('{key}', 'hex')\n"
        "on conflict (login) do update set key = excluded.key;\n"
        "commit;"
    )
