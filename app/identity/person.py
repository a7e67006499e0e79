"""Who a JWT says somebody is, whichever provider wrote its claims."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

from app.core.codec import Json
from app.core.model import Scope, own_scopes
from app.core.names import fold
from app.core.settings import Settings


class Person(NamedTuple):
    issuer: str
    subject: str
    """The same in an access token and in an ID token, which `sub` is not with Okta or Entra ID."""
    sub: str
    email: str | None
    """Only if the provider has verified it."""
    groups: Sequence[str]
    tenants: Sequence[str] | None
    """What the tenant claim names, if there is one."""
    is_service: bool = False
    issued_at: float = 0

    @classmethod
    def from_claims(cls, claims: Json, settings: Settings) -> Self:
        is_entra, is_okta = "tid" in claims, "cid" in claims
        subject = (is_entra and claims.get("oid")) or (is_okta and claims.get("uid")) or claims["sub"]
        email = _claim(claims, settings.jwt_email_claim)
        verified = _claim(claims, f"{settings.jwt_email_claim}_verified")
        if is_entra and settings.jwt_email_claim == "email":
            verified = claims.get("xms_edov", verified)
        named = _claim(claims, settings.jwt_tenant_claim) if settings.jwt_tenant_claim else None
        return cls(
            issuer=claims["iss"].rstrip("/"),
            subject=str(subject),
            sub=claims["sub"],
            email=fold(email) if isinstance(email, str) and verified in (True, "true") else None,
            groups=_strings(_claim(claims, settings.jwt_groups_claim)),
            tenants=None if named is None else [fold(name) for name in _strings(named)],
            is_service=_is_service(claims),
            issued_at=claims.get("iat") or time.time(),
        )

    @property
    def name(self) -> str:
        return self.email or fold(self.sub)

    @property
    def actors(self) -> list[str]:
        """The names by which a member may have been added."""
        return list({self.name, fold(self.sub), fold(self.subject)})


class PersonVerifier(Protocol):
    async def claims(self, token: str) -> Json:
        """Raises Unauthenticated."""

    def person(self, claims: Json) -> Person: ...


def scopes_in(claims: Json) -> frozenset[Scope]:
    listed = [*_strings(claims.get("scope")), *_strings(claims.get("scp"))]
    return own_scopes(" ".join(listed).split())


def _is_service(claims: Json) -> bool:
    """Marks of a client-credentials token: Auth0's, Entra ID's, Keycloak's, and Okta's or RFC 9068's."""
    return (
        claims.get("gty") == "client-credentials"
        or claims.get("idtyp") == "app"
        or str(claims.get("preferred_username")).startswith("service-account-")
        or claims["sub"] in (claims.get("cid"), claims.get("client_id"), claims.get("oid"))
    )


def _claim(claims: Json, name: str) -> Any:
    """By its whole name, such as Auth0's URLs, or else by a dotted path, such as Keycloak's realm_access.roles."""
    if name in claims:
        return claims[name]
    first, _, rest = name.partition(".")
    return _claim(claims[first], rest) if isinstance(claims.get(first), dict) else None


def _strings(value: Any) -> list[str]:
    return [each for each in (value if isinstance(value, list | dict) else [value]) if isinstance(each, str)]
