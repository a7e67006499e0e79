"""Tokens and OAuth grants. Only a secret's SHA-256 is stored, which is enough for 256 random bits."""

import hashlib
import re
import secrets
import time
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple
from uuid import UUID

from app.core.codec import Json
from app.core.errors import Code, Failure, Owner, invalid
from app.core.model import ROLE_SCOPES, Caller, Scope
from app.core.names import fold
from app.store import members
from app.store.control import Control, Row

Kind = Literal["personal", "access", "grant", "client"]

TOKEN = re.compile(r"gp_[A-Za-z0-9_-]{43}")
DEFAULT_LIFE = timedelta(days=90)
# The gateway hears that somebody has left a group only when they next come from the provider.
GROUP_MEMBER_LIFE = timedelta(days=7)
_MAX_LINEAGE = 8
_MAX_ISSUED_A_DAY = 500
_PREFIXES = {"personal": "gp", "access": "gp", "grant": "gpg", "client": "gps"}
# A token falls with any token that it was made from, and with any admin who made it for somebody else.
_IS_REVOKED = """(k.revoked_at is not null
    or cardinality(k.lineage) > (select count(*) from unnest(k.lineage) ancestor
        where (select revoked_at is null from token where id = ancestor))
    or cardinality(k.issuers) > (select count(*) from member a where a.id = any(k.issuers)
        and (a.id = k.member_id or (a.role = 'admin' and not a.suspended and a.origin <> 'former'))))"""
_ISSUED_BY = f"""k.tenant_id = $1 and $2 = any(k.issuers) and k.member_id <> $2
                 and k.expires_at > now() and not {_IS_REVOKED}"""
_SELECT = f"""select k.id, k.kind, k.digest, k.tenant_id, k.member_id, k.scopes, k.expires_at, k.issuers, k.lineage,
                     array(select id from member where tenant_id = k.tenant_id and actor = any(k.seen_by)) as seen_by,
                     {_IS_REVOKED} as is_revoked, m.actor, m.role, m.is_agent, m.suspended, m.origin
              from token k join member m on m.id = k.member_id"""


class Issued(NamedTuple):
    id: str
    secret: str
    life: timedelta


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_urlsafe(32)}"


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
    return (await issue(control, tenant_id, actor, "personal", scopes, life, label, issuer)).secret


async def issue(
    control: Control,
    tenant_id: UUID,
    actor: str,
    kind: Kind,
    scopes: Collection[Scope],
    life: timedelta,
    label: str = "",
    issuer: Caller | None = None,
) -> Issued:
    """What a member issues never exceeds or outlives the credential that they used."""
    if issuer:
        scopes = issuer.scopes & set(scopes or Scope)
        life = timedelta(seconds=min(issuer.expires_at - time.time(), life.total_seconds()))
        if len(issuer.lineage) > _MAX_LINEAGE and kind != "access":
            raise invalid("This token comes from a long chain of others.", "Sign in with an earlier one.")
    async with control.transaction() as transaction:
        member = await members.find(transaction, tenant_id, actor)
        if not issuer and (beyond := set(scopes) - ROLE_SCOPES[member["role"]]):
            raise invalid(
                f"{member['actor']} is a {member['role']}, and that role lacks {', '.join(sorted(beyond))}.",
                "A token can only narrow its member's scopes. Change the role first.",
            ).about("scope beyond role")
        if kind == "client" and not member["is_agent"]:
            raise invalid(f"{member['actor']} is a person, and client credentials are for agents.", "Name an agent.")
        if member["origin"] == "former":
            raise invalid(f"{member['actor']} is no longer in a mapped group.", "Add them as a member first.")
        if issuer and kind == "personal":
            await _check_daily_limit(transaction, tenant_id, member["id"])
        if issuer and member["origin"] == "group":
            life = min(life, GROUP_MEMBER_LIFE)
        issued = Issued(f"tok_{secrets.token_hex(8)}", new_secret(_PREFIXES[kind]), life)
        await transaction.fetch(
            """insert into token (id, tenant_id, member_id, kind, digest, scopes, label, expires_at, issuers, lineage,
                                  seen_by)
               values ($1, $2, $3, $4, $5, $6, $7, now() + $8, $9, $10,
                       array(select distinct unnest(seen_by) from token where id = any($10)))""",
            issued.id,
            tenant_id,
            member["id"],
            kind,
            digest(issued.secret),
            sorted(scopes) if scopes or issuer else None,
            label[:200],
            life,
            *(({issuer.member_id, *issuer.issuers}, issuer.lineage) if issuer else ([], [])),
        )
    return issued


async def _check_daily_limit(control: Control, tenant_id: UUID, member_id: UUID) -> None:
    recent = """select count(*) from token where tenant_id = $1 and member_id = $2
                and kind = 'personal' and created_at > now() - interval '1 day'"""
    if await control.value(recent, tenant_id, member_id) >= _MAX_ISSUED_A_DAY:
        message = f"This member got {_MAX_ISSUED_A_DAY} tokens in the last day."
        raise Failure(Code.RATE_LIMITED, message, "Use one of those, or ask an operator.")


async def look_up(control: Control, digests: Sequence[bytes]) -> list[Row]:
    return await control.fetch(f"{_SELECT} where k.digest = any($1)", digests)


async def former_owners(control: Control, digests: Sequence[bytes]) -> dict[bytes, Owner]:
    """Of tokens that went with their member or tenant."""
    sql = "select digest, tenant_id, tenant, actor, credential from removed_token where digest = any($1)"
    return {digest: Owner(*owner) for digest, *owner in await control.fetch(sql, digests)}


async def forget_removed(control: Control) -> None:
    await control.fetch("delete from removed_token where expires_at < now()")


async def listing(control: Control, tenant_id: UUID | None, actor: str | None = None) -> list[Json]:
    rows = await control.fetch(
        f"""select k.id, t.name as tenant, m.actor, k.kind, k.label, k.scopes,
                   case when {_IS_REVOKED} then 'revoked'
                        when expires_at <= now() then 'expired' else 'active' end as status,
                   k.created_at, k.expires_at, k.last_used_at, k.lineage as made_from
            from token k join member m on m.id = k.member_id join tenant t on t.id = k.tenant_id
            where ($1::uuid is null or t.id = $1) and ($2::text is null or m.actor = $2) and k.kind <> 'access'
            order by t.name, m.actor, k.created_at""",
        tenant_id,
        actor and fold(actor),
    )
    return [dict(row) for row in rows]


async def find(control: Control, token_or_id: str, tenant_id: UUID | None) -> Row | None:
    given = token_or_id.strip()
    return await control.row(
        """select k.id, t.name as tenant, m.actor, kind, scopes, label, expires_at, revoked_at is not null as revoked
           from token k join member m on m.id = k.member_id join tenant t on t.id = k.tenant_id
           where (k.id = $1 or digest = $2) and t.id = coalesce($3, t.id)""",
        given if given.startswith("tok_") else None,
        digest(given),
        tenant_id,
    )


async def revoke(control: Control, token_or_id: str, tenant_id: UUID | None = None) -> None:
    """Doing it again writes nothing, since each write empties the tenant's caches."""
    if token := await find(control, token_or_id, tenant_id):
        await control.fetch("update token set revoked_at = now() where id = $1 and revoked_at is null", token["id"])


async def issued_by(control: Control, tenant_id: UUID, member_id: UUID) -> list[Json]:
    rows = await control.fetch(
        f"""select k.id, m.actor, k.kind, k.label, k.last_used_at from token k join member m on m.id = k.member_id
            where {_ISSUED_BY} and k.kind <> 'access' order by m.actor, k.created_at""",
        tenant_id,
        member_id,
    )
    return [dict(row) for row in rows]


async def take_over(control: Control, tenant_id: UUID, member_id: UUID, successor: UUID | None) -> None:
    """What a member issued to others no longer depends on them, or on their tokens, but on their successor if any."""
    await control.fetch(
        f"""update token k
            set issuers = array(select distinct each from unnest(k.issuers || $3::uuid) each where each <> $2),
                seen_by = seen_by || (select actor from member where id = $2),
                lineage = array(select ancestor from unnest(k.lineage) with ordinality listed(ancestor, position)
                                where (select member_id from token where id = ancestor) <> $2 order by position)
            where {_ISSUED_BY}""",
        tenant_id,
        member_id,
        successor,
    )


async def mark_used(control: Control, ids: Collection[str]) -> None:
    await control.fetch(
        """update token set last_used_at = now()
           where id in (select id from token where id = any($1) for no key update skip locked)""",
        ids,
    )
