"""Bearer tokens. Only their SHA-256 is stored, which is enough for 256 random bits."""

import hashlib
import re
import secrets
import time
from collections.abc import Collection, Sequence
from datetime import timedelta
from uuid import UUID

from app.control import members
from app.control.database import Control, Row
from app.control.names import fold
from app.core.codec import Json
from app.core.errors import Code, Failure, invalid
from app.core.model import ROLE_SCOPES, Caller, Scope

TOKEN = re.compile(r"gp_[A-Za-z0-9_-]{43}")
DEFAULT_LIFE = timedelta(days=90)


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


async def create(
    control: Control,
    tenant_id: UUID,
    actor: str,
    *,
    scopes: Collection[Scope] = (),
    life: timedelta = DEFAULT_LIFE,
    label: str = "",
    issuer: Caller | None = None,
) -> str:
    """A token that a member issues never exceeds or outlives the credential that they used."""
    if issuer:
        scopes = issuer.scopes & set(scopes or Scope)
        life = timedelta(seconds=min(issuer.expires_at - time.time(), life.total_seconds()))
    async with control.transaction() as transaction:
        await members.add_if_missing(transaction, tenant_id, actor)
        member = await members.find(transaction, tenant_id, actor)
        if not issuer and (beyond := set(scopes) - ROLE_SCOPES[member["role"]]):
            raise invalid(
                f"{member['actor']} is a {member['role']}, and that role lacks {', '.join(sorted(beyond))}.",
                "A token can only narrow its member's scopes. Change the role with `gatepost member set`.",
            )
        token = f"gp_{secrets.token_urlsafe(32)}"
        await transaction.fetch(
            """insert into token (id, tenant_id, member_id, digest, scopes, label, expires_at, issuers)
               values ($1, $2, $3, $4, $5, $6, now() + $7, $8)""",
            *(f"tok_{secrets.token_hex(6)}", tenant_id, member["id"], digest(token)),
            *(sorted(scopes) if scopes or issuer else None, label, life),
            [issuer.member_id, *issuer.issuers] if issuer else [],
        )
    return token


async def look_up(control: Control, digests: Sequence[bytes]) -> list[Row]:
    return await control.fetch(
        """select k.id, k.digest, k.tenant_id, k.member_id, k.scopes, k.expires_at, k.revoked_at, k.issuers,
                  m.actor, m.role, m.is_agent, m.suspended
           from token k join member m on m.id = k.member_id where k.digest = any($1)""",
        digests,
    )


async def listing(control: Control, tenant_id: UUID | None, actor: str | None = None) -> list[Json]:
    rows = await control.fetch(
        """select k.id, t.name as tenant, m.actor, k.label, k.scopes,
                  case when revoked_at is not null then 'revoked'
                       when expires_at <= now() then 'expired' else 'active' end as status,
                  k.created_at, k.expires_at
           from token k join member m on m.id = k.member_id join tenant t on t.id = k.tenant_id
           where ($1::uuid is null or t.id = $1) and ($2::text is null or m.actor = $2)
           order by t.name, m.actor, k.created_at""",
        *(tenant_id, actor and fold(actor)),
    )
    return [dict(row) for row in rows]


async def revoke(control: Control, token_or_id: str) -> str:
    """Returns the token's id."""
    given = token_or_id.strip()
    token_id: str | None = await control.value(
        "update token set revoked_at = coalesce(revoked_at, now()) where id = $1 or digest = $2 returning id",
        *(given if given.startswith("tok_") else None, digest(given)),
    )
    if token_id is None:
        raise Failure(Code.NOT_FOUND, "There is no such token.", "See the ids in `gatepost token list`.")
    return token_id
