"""A recognised credential: whose it is, and whether it may be used."""

import time
from typing import NamedTuple, Self

from app.core.errors import Unauthenticated
from app.core.model import ROLE_SCOPES, Caller, Scope, Tenant, own_scopes
from app.store.control import Row


class CredentialStatus(NamedTuple):
    caller: Caller
    refusal: tuple[str, str] | None
    is_bearer: bool = True

    @classmethod
    def of_token(cls, row: Row, tenant: Tenant) -> Self:
        allowed, is_access = ROLE_SCOPES[row["role"]], row["kind"] == "access"
        scopes = allowed if row["scopes"] is None else allowed & own_scopes(row["scopes"])
        caller = Caller(
            tenant=tenant,
            actor=row["actor"],
            member_id=row["member_id"],
            scopes=scopes,
            # An access token lasts an hour. What people know and revoke is the grant behind it.
            credential=row["lineage"][-1] if is_access else row["id"],
            is_agent=row["is_agent"],
            expires_at=row["expires_at"].timestamp(),
            issuers=frozenset(row["issuers"]),
            seen_by=frozenset([*row["issuers"], *row["seen_by"]]),
            lineage=(*row["lineage"], row["id"]),
            could_gain=allowed - scopes if is_access else frozenset(),
        )
        revoked = ("revoked", "The token was revoked. Ask for a new one.") if row["is_revoked"] else None
        return cls(caller, revoked or _suspension(row, tenant), row["kind"] in {"personal", "access"})

    @classmethod
    def of_member(
        cls, row: Row, tenant: Tenant, credential: str, narrowed: frozenset[Scope], expires_at: float, is_agent: bool
    ) -> Self:
        allowed = ROLE_SCOPES[row["role"]]
        scopes = allowed & narrowed if narrowed else allowed
        caller = Caller(
            tenant,
            row["actor"],
            row["id"],
            scopes,
            credential,
            row["is_agent"] or is_agent,
            expires_at,
            could_gain=allowed - scopes,
        )
        return cls(caller, _suspension(row, tenant))

    def admitted(self) -> Caller:
        if self.refusal:
            raise Unauthenticated(*self.refusal, owner=self.caller.owner)
        if self.caller.expires_at <= time.time():
            raise Unauthenticated("expired", "The token has expired. Ask for a new one.", owner=self.caller.owner)
        return self.caller


def _suspension(row: Row, tenant: Tenant) -> tuple[str, str] | None:
    if tenant.suspended:
        return "suspended", "The token's tenant is suspended. Ask an operator to resume it."
    if row["suspended"]:
        return "suspended", "The token's member is suspended. Ask a tenant admin."
    if row["origin"] == "former":
        return "revoked", "The token's member is no longer in a group that leads into this tenant."
    return None
