"""One-time links that sign an operator in to the console."""

from datetime import timedelta

from app.store import tokens
from app.store.control import Control

LIFE = timedelta(minutes=15)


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
