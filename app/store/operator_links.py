"""One-time links that sign an operator in to the console, and the sessions that they start."""

from datetime import timedelta

from app.core.codec import Json
from app.store import tokens
from app.store.control import Control

LIFE = timedelta(minutes=15)
_ID = "left(encode(digest, 'hex'), 12)"
_OPEN = "kind in ('operator', 'operator link') and expires_at > now()"


async def create(control: Control, base_url: str) -> str:
    code = tokens.new_secret("gpo")
    await control.fetch(
        "insert into browser_session (digest, kind, expires_at) values ($1, 'operator link', now() + $2)",
        tokens.digest(code),
        LIFE,
    )
    return f"{base_url}/signin/operator?code={code}"


async def redeem(control: Control, code: str) -> bool:
    sql = "delete from browser_session where digest = $1 and kind = 'operator link' returning expires_at > now()"
    return bool(await control.value(sql, tokens.digest(code)))


def session_id(cookie: str) -> str:
    return tokens.digest(cookie).hex()[:12]


async def sessions(control: Control) -> list[Json]:
    kind = "case kind when 'operator' then 'session' else 'unused link' end"
    sql = f"select {_ID} as id, {kind} as kind, expires_at from browser_session where {_OPEN} order by expires_at"
    return [dict(row) for row in await control.fetch(sql)]


async def end(control: Control, only: str | None) -> list[str]:
    sql = f"delete from browser_session where {_OPEN} and {_ID} = coalesce($1, {_ID}) returning {_ID}"
    return [row[0] for row in await control.fetch(sql, only and only.strip())]
