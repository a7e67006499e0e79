"""Operators' tokens for the API. Only a token's SHA-256 is stored."""

import re
import secrets
from datetime import timedelta

from app.core.codec import Json
from app.core.names import fold
from app.store.control import Control, Row
from app.store.tokens import Issued, digest, new_secret

TOKEN = re.compile(r"gpa_[A-Za-z0-9_-]{43}")
_STATUS = "case when revoked_at is not null then 'revoked' when expires_at <= now() then 'expired' else 'active' end"


async def create(control: Control, name: str, life: timedelta, made_from: str | None) -> Issued:
    token_id, secret = f"op_{secrets.token_hex(8)}", new_secret("gpa")
    await control.lock("operator tokens")
    granted = await control.value(
        """insert into operator_token (id, name, digest, made_from, expires_at, revoked_at)
           select $1, $2, $3, $4, least(now() + $5, min(expires_at)), min(revoked_at) from operator_token where id = $4
           returning expires_at - now()""",
        token_id,
        name,
        digest(secret),
        made_from,
        life,
    )
    return Issued(token_id, secret, granted)


async def use(control: Control, token: str) -> Row | None:
    return await control.row(
        f"""with used as (
                update operator_token set last_used_at = now()
                where digest = $1 and {_STATUS} = 'active' and coalesce(last_used_at < now() - interval '5 s', true))
            select id, name, {_STATUS} as status from operator_token where digest = $1""",
        digest(token),
    )


async def listing(control: Control) -> list[Json]:
    sql = f"select id, name, {_STATUS} as status, made_from, created_at, expires_at, last_used_at from operator_token"
    return [dict(row) for row in await control.fetch(f"{sql} order by name, created_at")]


async def revoke(control: Control, given: str) -> list[str] | None:
    """With those that were made from it. Returns the ids that were not revoked before, or None if none matches."""
    await control.lock("operator tokens")
    revoked: list[str] | None = await control.value(
        """with recursive found as (
               select id from operator_token where $1 in (id, name) or digest = $2
               union
               select made.id from operator_token made join found on made.made_from = found.id),
           revoked as (
               update operator_token set revoked_at = now()
               where id in (table found) and revoked_at is null returning id)
           select array(table revoked) where exists (table found)""",
        None if TOKEN.fullmatch(given.strip()) else fold(given),
        digest(given.strip()),
    )
    return revoked
