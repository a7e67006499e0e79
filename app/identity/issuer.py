"""An outside identity provider: its discovered endpoints and keys, and the JWTs that they verify."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt

from app.aio.background import detach
from app.core.codec import Json
from app.core.errors import Unauthenticated
from app.core.log import log
from app.core.settings import Settings, is_secure
from app.identity.fetching import FetchFailed, fetch_json
from app.identity.person import Person

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_FRESH_SECONDS = 300
_USABLE_SECONDS = 6 * 3600
# However many unknown key ids arrive, they cause one fetch this often.
_UNKNOWN_KEY_SECONDS = 10
_RETRY_SECONDS = 2
_CLOCK_SKEW_SECONDS = 30
_MAX_BYTES = 1_000_000
_REASONS: dict[type[Exception], tuple[str, str]] = {
    jwt.ExpiredSignatureError: ("expired", "has expired. Sign in again."),
    jwt.ImmatureSignatureError: ("not_yet_valid", "is not valid yet. Check the clocks."),
    jwt.InvalidAudienceError: ("wrong_audience", "is for another audience. Ask the issuer for one for this gateway."),
    jwt.InvalidIssuerError: ("wrong_issuer", "comes from another issuer than the one that this gateway trusts."),
    jwt.InvalidSignatureError: ("bad_signature", "has a signature that the issuer's keys do not confirm."),
    jwt.InvalidAlgorithmError: ("bad_signature", "is not signed with its key's asymmetric algorithm."),
    jwt.MissingRequiredClaimError: ("malformed", "lacks one of the claims iss, sub, aud and exp."),
}


class Issuer:
    def __init__(self, url: str, audience: Sequence[str], settings: Settings) -> None:
        self._url = url.rstrip("/")
        self._audience = audience
        self._settings = settings
        self._http = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0))
        self._metadata: Json = {}
        self._keys: list[Json] = []
        self._fetched_at = self._tried_at = self._missed_at = float("-inf")
        self._refreshing: asyncio.Task[None] | None = None

    async def metadata(self) -> Json:
        age = time.monotonic() - self._fetched_at
        if age > _FRESH_SECONDS and time.monotonic() - self._tried_at > _RETRY_SECONDS:
            self._start_refresh()
        if age > _USABLE_SECONDS:
            await self._finish_refresh()
        if time.monotonic() - self._fetched_at > _USABLE_SECONDS:
            message = "The gateway cannot reach the identity provider. Try again shortly."
            raise Unauthenticated("issuer_unavailable", message, status=503)
        return self._metadata

    async def claims(self, token: str) -> Json:
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in ALGORITHMS:
                raise jwt.InvalidAlgorithmError
            issuer = (await self.metadata())["issuer"]
            claims = jwt.decode(
                token,
                await self._key(header.get("kid"), header["alg"]),
                ALGORITHMS,
                options={"require": ["iss", "sub", "aud", "exp"]},
                audience=self._audience,
                issuer=issuer,
                leeway=_CLOCK_SKEW_SECONDS,
            )
            return claims | {name: float(claims[name]) for name in ("exp", "iat") if name in claims}
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError) as error:
            reason, text = _REASONS.get(type(error), ("malformed", "is malformed. Send the whole access token."))
            raise Unauthenticated(reason, f"The JWT {text}") from None

    def person(self, claims: Json) -> Person:
        return Person.from_claims(claims, self._settings)

    def endpoint(self, metadata: Json, name: str) -> str:
        url = metadata.get(name)
        if not (isinstance(url, str) and is_secure(url, allow_http=self._settings.allow_http_issuers)):
            raise FetchFailed(f"its discovery document has no HTTPS address as {name}")
        return url

    async def call(self, method: str, url: str, **options: Any) -> Json:
        return await fetch_json(self._http, method, url, max_bytes=_MAX_BYTES, **options)

    async def fetch(self) -> tuple[Json, list[Json]]:
        """Its discovery document and signing keys as they are now. Raises FetchFailed."""
        metadata = await self._discover()
        if str(metadata.get("issuer")).rstrip("/") != self._url:
            raise FetchFailed("its discovery document names another issuer")
        listed = (await self.call("GET", self.endpoint(metadata, "jwks_uri"))).get("keys")
        if not (keys := list(filter(_can_sign, listed if isinstance(listed, list) else ()))):
            raise FetchFailed("it lists no asymmetric signing keys")
        return metadata, keys

    async def _key(self, key_id: str | None, algorithm: str) -> jwt.PyJWK:
        if not self._find(key_id):
            if time.monotonic() - self._missed_at > _UNKNOWN_KEY_SECONDS:
                self._missed_at = time.monotonic()
                self._start_refresh()
            await self._finish_refresh()
        if not (key := self._find(key_id)):
            raise Unauthenticated("unknown_key", "The JWT is signed with a key that the issuer does not publish.")
        return jwt.PyJWK(key, key.get("alg") or algorithm)

    def _find(self, key_id: str | None) -> Json | None:
        matching = [key for key in self._keys if key_id in {None, key.get("kid")}]
        return matching[0] if len(matching) == 1 else None

    def _start_refresh(self) -> None:
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = detach(self._refresh())

    async def _finish_refresh(self) -> None:
        if self._refreshing:
            await asyncio.shield(self._refreshing)

    async def _refresh(self) -> None:
        try:
            self._metadata, self._keys = await self.fetch()
            self._fetched_at = time.monotonic()
        except FetchFailed as failed:
            log.error("issuer unavailable", issuer=self._url, cause=str(failed))
        self._tried_at = time.monotonic()

    async def _discover(self) -> Json:
        """OIDC puts its document after the issuer's path, and RFC 8414 before it."""
        try:
            return await self.call("GET", f"{self._url}/.well-known/openid-configuration")
        except FetchFailed:
            parts = urlsplit(self._url)
            with suppress(FetchFailed):
                path = f"/.well-known/oauth-authorization-server{parts.path}"
                return await self.call("GET", parts._replace(path=path).geturl())
            raise


def _can_sign(key: object) -> bool:
    return isinstance(key, dict) and key.get("use", "sig") == "sig" and key.get("kty") in ("RSA", "EC", "OKP")
