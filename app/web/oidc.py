"""Single sign-on: the authorization code flow, with PKCE, against the company's OIDC provider."""

import hashlib
import secrets
import time
from urllib.parse import quote_plus

import orjson
from starlette.datastructures import URL, QueryParams

from app.core.codec import dumps
from app.core.errors import Code, Failure, invalid
from app.crypto.keyring import BrokenSeal, to_base64
from app.identity.fetching import FetchFailed
from app.identity.issuer import Issuer
from app.identity.person import Person
from app.web.site import Site

CALLBACK_PATH = "/signin/callback"
_PURPOSE = "sign-in state"
_STATE_SECONDS = 900


def pkce_challenge(verifier: str) -> str:
    return to_base64(hashlib.sha256(verifier.encode()).digest())


class SingleSignOn:
    """Its state is sealed to the browser's cookie, so it needs no storage and is useless to anyone else."""

    def __init__(self, site: Site, base_url: str, cookie: str) -> None:
        if not site.oidc_issuer:
            raise Failure(Code.NOT_FOUND, "Single sign-on is not set up.", "Sign in with a token.")
        self._issuer: Issuer = site.oidc_issuer
        self._settings = site.settings
        self._keyring = site.control.keyring
        self._callback = base_url + CALLBACK_PATH
        self._cookie = cookie

    async def start(self, next_path: str) -> str:
        verifier, nonce = secrets.token_urlsafe(32), secrets.token_urlsafe(16)
        state = dumps([time.time() + _STATE_SECONDS, verifier, nonce, next_path])
        try:
            endpoint = self._issuer.endpoint(await self._issuer.metadata(), "authorization_endpoint")
        except FetchFailed as failed:
            raise _failed(str(failed)) from None
        url = URL(endpoint).include_query_params(
            response_type="code",
            client_id=self._settings.oidc_client_id,
            redirect_uri=self._callback,
            scope=self._settings.oidc_scopes,
            state=self._keyring.seal(state, _PURPOSE, self._cookie),
            nonce=nonce,
            code_challenge=pkce_challenge(verifier),
            code_challenge_method="S256",
        )
        return str(url)

    async def finish(self, answer: QueryParams) -> tuple[Person, str]:
        """Who signed in, and where they were going."""
        try:
            state = self._keyring.open(answer.get("state", ""), _PURPOSE, self._cookie)
            expires_at, verifier, nonce, next_path = orjson.loads(state)
        except BrokenSeal:
            expires_at = 0
        if expires_at < time.time():
            raise invalid("This sign-in took too long, or was started in another browser.", "Start again.")
        if "code" not in answer:
            raise _failed(f"it answered {answer.get('error', 'with no code')[:60]}")
        try:
            return await self._person(answer["code"], verifier, nonce), next_path
        except FetchFailed as failed:
            raise _failed(str(failed)) from None

    async def _person(self, code: str, verifier: str, nonce: str) -> Person:
        metadata = await self._issuer.metadata()
        client_id, secret = self._settings.oidc_client_id or "", self._settings.oidc_client_secret
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": self._callback}
        form |= {"code_verifier": verifier, "client_id": client_id}
        basic = (quote_plus(client_id), quote_plus(secret)) if secret else None
        methods = metadata.get("token_endpoint_auth_methods_supported")
        if secret and isinstance(methods, list) and "client_secret_basic" not in methods:
            form["client_secret"], basic = secret, None
        issued = await self._issuer.call(
            "POST", self._issuer.endpoint(metadata, "token_endpoint"), data=form, auth=basic
        )
        claims = await self._issuer.claims(str(issued.get("id_token")))
        if claims.get("nonce") != nonce:
            raise _failed("its ID token belongs to another sign-in")
        # Many providers keep the email address or the groups out of the ID token.
        person = self._issuer.person(claims)
        if not (person.email and person.groups) and metadata.get("userinfo_endpoint"):
            url = self._issuer.endpoint(metadata, "userinfo_endpoint")
            more = await self._issuer.call(
                "GET", url, headers={"authorization": f"Bearer {issued.get('access_token')}"}
            )
            if more.get("sub") == claims["sub"] and claims.get("email") in (None, more.get("email")):
                claims = more | claims
        return self._issuer.person(claims)


def _failed(cause: str) -> Failure:
    hint = "Try again. If it goes on, an operator should check the GATEPOST_OIDC settings."
    return Failure(Code.FORBIDDEN, f"Signing in with the identity provider failed: {cause}.", hint)
