"""What a person has allowed a client, and the codes and tokens that stand for it."""

import hmac
from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple

from app.core.codec import Json
from app.core.errors import Unauthenticated
from app.core.model import Caller, Scope
from app.identity.authenticator import Authenticator
from app.oauth.clients import Client
from app.oauth.errors import OAuthError
from app.store import tokens
from app.store.actions import record_action
from app.store.control import Control, Row
from app.web.oidc import pkce_challenge

GRANT_LIFE = timedelta(days=30)
ACCESS_LIFE = timedelta(hours=1)
_CODE_LIFE = timedelta(minutes=2)
# Two windows of one editor may refresh at the same moment. Each gets tokens of its own.
_SHARED_REFRESH = timedelta(seconds=30)
_MAX_SHARED_USES = 10
_MAX_ISSUED_A_MINUTE = 60

_SPEND = """
update grant_secret s set uses = uses + 1, first_used_at = coalesce(first_used_at, now()) where digest = $1
returning uses = 1 or (challenge is null and uses <= $2 and first_used_at > now() - $3::interval and not exists (
    select from grant_secret later where later.grant_id = s.grant_id and replaces = s.digest and later.uses > 0))"""


class Grants(NamedTuple):
    control: Control
    authenticator: Authenticator

    async def allow(
        self, caller: Caller, client: Client, scopes: Collection[Scope], redirect_uri: str, challenge: str
    ) -> str:
        """Returns the authorization code."""
        code = tokens.new_secret("gpa")
        async with self.control.transaction() as transaction:
            await _check_pace(transaction, caller, "grant")
            grant = await tokens.issue(
                transaction, caller.tenant.id, caller.actor, "grant", scopes, GRANT_LIFE, client.name, caller
            )
            await transaction.fetch("update oauth_client set used_at = now() where id = $1", client.id)
            await transaction.fetch(
                """insert into grant_secret (digest, grant_id, client_id, redirect_uri, challenge, expires_at)
                   values ($1, $2, $3, $4, $5, now() + $6)""",
                tokens.digest(code),
                grant.id,
                client.id,
                redirect_uri,
                challenge,
                _CODE_LIFE,
            )
            details = {"grant": grant.id, "client": client.name, "redirect_uri": redirect_uri, "scopes": sorted(scopes)}
            await record_action(transaction, caller.owner, "consent", details)
        return code

    async def for_code(self, client: Client, code: str, redirect_uri: str | None, verifier: str) -> Json:
        secret = await self._find(client, code, is_code=True)
        if redirect_uri not in {None, secret["redirect_uri"]}:
            raise OAuthError("invalid_grant", "redirect_uri is not the one that the code was sent to.")
        if not hmac.compare_digest(pkce_challenge(verifier), secret["challenge"]):
            raise OAuthError("invalid_grant", "code_verifier does not match the code's challenge.")
        return await self._trade(secret, frozenset())

    async def for_refresh_token(self, client: Client, token: str, scopes: frozenset[Scope]) -> Json:
        return await self._trade(await self._find(client, token, is_code=False), scopes)

    async def for_agent(self, client_id: str, secret: str, scopes: frozenset[Scope]) -> Json:
        return await self._access(self.control, await self.agent(client_id, secret), scopes)

    async def agent(self, client_id: str, secret: str) -> Caller:
        caller = (await self.authenticator.status(tokens.digest(secret))).admitted()
        if not secret.startswith("gps_") or caller.credential != client_id:
            raise Unauthenticated("unknown", "The client id and secret do not belong together.")
        return caller

    async def revoke(self, client_id: str, token: str) -> None:
        """Either kind of token ends the whole grant. An agent's access token has none, and ends alone."""
        revoked = await self.control.value(
            """select grant_id from grant_secret where digest = $1 and client_id = $2
               union all
               select coalesce(s.grant_id, k.id) from token k
               left join grant_secret s on s.grant_id = k.lineage[cardinality(k.lineage)] and s.client_id = $2
               where k.digest = $1 and k.kind = 'access' and (s.digest is not null or $2 = any(k.lineage))""",
            tokens.digest(token),
            client_id,
        )
        if revoked:
            await tokens.revoke(self.control, revoked)

    async def _find(self, client: Client, given: str, *, is_code: bool) -> Row:
        secret = await self.control.row(
            """select s.*, k.digest as grant_digest from grant_secret s join token k on k.id = s.grant_id
               where s.digest = $1 and client_id = $2 and (challenge is not null) = $3 and s.expires_at > now()""",
            tokens.digest(given),
            client.id,
            is_code,
        )
        if secret is None:
            raise OAuthError("invalid_grant", f"The {'code' if is_code else 'refresh token'} is unknown or expired.")
        return secret

    async def _trade(self, secret: Row, scopes: frozenset[Scope]) -> Json:
        try:
            caller = (await self.authenticator.status(secret["grant_digest"])).admitted()
        except Unauthenticated as refused:
            raise OAuthError("invalid_grant", f"The grant has ended: it is {refused.reason}.") from None
        async with self.control.transaction() as transaction:
            if await transaction.value(_SPEND, secret["digest"], _MAX_SHARED_USES, _SHARED_REFRESH):
                refresh_token = tokens.new_secret("gpr")
                await transaction.fetch(
                    """insert into grant_secret (digest, grant_id, client_id, replaces, expires_at)
                       select $1, id, $3, $4, expires_at from token where id = $2""",
                    tokens.digest(refresh_token),
                    secret["grant_id"],
                    secret["client_id"],
                    secret["digest"],
                )
                return await self._access(transaction, caller, scopes) | {"refresh_token": refresh_token}
            await tokens.revoke(transaction, secret["grant_id"])
            await record_action(transaction, caller.owner, "revoke", {"grant": secret["grant_id"], "cause": "reuse"})
        raise OAuthError("invalid_grant", "That was already used, so it may be stolen. The grant is now revoked.")

    async def _access(self, control: Control, caller: Caller, asked: frozenset[Scope]) -> Json:
        if not (scopes := caller.scopes & asked if asked else caller.scopes):
            raise OAuthError("invalid_scope", "None of those scopes was granted.", "Leave scope out.")
        await _check_pace(control, caller, "access")
        issued = await tokens.issue(control, caller.tenant.id, caller.actor, "access", scopes, ACCESS_LIFE, "", caller)
        return {
            "access_token": issued.secret,
            "token_type": "Bearer",
            "expires_in": int(issued.life.total_seconds()),
            "scope": " ".join(sorted(scopes)),
        }


async def _check_pace(control: Control, caller: Caller, kind: tokens.Kind) -> None:
    recent = "select count(*) from token where member_id = $1 and kind = $2 and created_at > now() - interval '1 min'"
    if await control.value(recent, caller.member_id, kind) >= _MAX_ISSUED_A_MINUTE:
        hint = "Try again in a minute, and use each until it expires."
        raise OAuthError("temporarily_unavailable", "Too many tokens were issued to this member.", hint)


async def expire(control: Control) -> None:
    """An expired access token stays a day, so that its refusal can say why."""
    await control.fetch("delete from grant_secret where expires_at < now()")
    await control.fetch(
        """delete from token k where (kind = 'access' and expires_at < now() - interval '1 day')
              or (kind = 'grant' and not exists (select from grant_secret where grant_id = k.id))"""
    )
