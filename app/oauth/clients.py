"""OAuth clients: those that register (RFC 7591), and those whose id is the address of a metadata document."""

import hmac
import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from app.core.codec import Json
from app.identity.fetching import FetchFailed
from app.oauth import redirects
from app.oauth.documents import fetch_document
from app.oauth.errors import OAuthError
from app.store import tokens
from app.store.control import Control

AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
REGISTRATIONS_A_MINUTE = 20
_MAX_REDIRECTS = 20
_MAX_UNUSED = 10_000
_COLUMNS = "id, name, redirect_uris, secret_digest"


class Client(NamedTuple):
    id: str
    name: str
    redirect_uris: Sequence[str]
    secret_digest: bytes | None = None

    def accepts(self, secret: str) -> bool:
        return self.secret_digest is None or hmac.compare_digest(self.secret_digest, tokens.digest(secret))


def is_document(client_id: str) -> bool:
    return client_id.startswith("https://")


async def register(control: Control, metadata: Json, address: str) -> Json:
    client = _described(f"client_{secrets.token_hex(12)}", metadata)
    method = metadata.get("token_endpoint_auth_method") or "none"
    if method not in AUTH_METHODS:
        raise OAuthError("invalid_client_metadata", "That token_endpoint_auth_method is not supported.", "Use none.")
    secret = None if method == "none" else tokens.new_secret("gps")
    async with control.transaction() as transaction:
        await transaction.lock(f"register {address}")
        is_registered = await transaction.row(
            f"""insert into oauth_client ({_COLUMNS}, registered_from) select $1, $2, $3, $4, $5
                where (select count(*) from oauth_client
                       where registered_from = $5 and created_at > now() - interval '1 minute') < $6
                returning id""",
            client.id,
            client.name,
            client.redirect_uris,
            secret and tokens.digest(secret),
            address,
            REGISTRATIONS_A_MINUTE,
        )
    if not is_registered:
        raise OAuthError("temporarily_unavailable", "Too many clients registered from here.", "Try again in a minute.")
    return {
        "client_id": client.id,
        "client_id_issued_at": int(time.time()),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
        **({"client_secret": secret, "client_secret_expires_at": 0} if secret else {}),
    }


async def stored(control: Control, client_id: str) -> Client:
    if row := await control.row(f"select {_COLUMNS} from oauth_client where id = $1", client_id):
        return Client(*row)
    hint = "Remove this server from your MCP client and add it again, so that it registers anew."
    raise OAuthError("invalid_client", "This client is not registered, or its registration has expired.", hint)


async def current(control: Control, client_id: str) -> Client:
    """A document is fetched again once its copy is ten minutes old."""
    is_fresh = "select true from oauth_client where id = $1 and created_at > now() - interval '10 minutes'"
    if is_document(client_id) and not await control.value(is_fresh, client_id):
        await control.fetch(
            f"""insert into oauth_client ({_COLUMNS}) values ($1, $2, $3, $4)
                on conflict (id) do update set name = $2, redirect_uris = $3, created_at = now()""",
            *await _from_document(client_id),
        )
    return await stored(control, client_id)


async def expire(control: Control) -> None:
    await control.fetch(
        """delete from oauth_client
           where used_at < now() - interval '90 days' or (used_at is null and created_at < now() - interval '1 day')
              or id in (select id from oauth_client where used_at is null order by created_at desc offset $1)""",
        _MAX_UNUSED,
    )


async def _from_document(url: str) -> Client:
    try:
        document = await fetch_document(url)
        if document.get("client_id") != url:
            raise FetchFailed("its client_id is not its own address")
        offered = document.get("token_endpoint_auth_methods_supported")
        methods = [document.get("token_endpoint_auth_method", "none"), *(offered if isinstance(offered, list) else ())]
        if "none" not in methods:
            raise FetchFailed("it does not offer the token_endpoint_auth_method none")
    except FetchFailed as failed:
        message = f"The client's metadata document cannot be used: {failed}."
        raise OAuthError("invalid_client", message, "Tell the client's maker.") from None
    return _described(url, document)


def _described(client_id: str, metadata: Json) -> Client:
    uris, name = metadata.get("redirect_uris"), metadata.get("client_name")
    if not (isinstance(uris, list) and 0 < len(uris) <= _MAX_REDIRECTS and all(map(redirects.is_acceptable, uris))):
        raise OAuthError(
            "invalid_redirect_uri",
            f"redirect_uris must list 1 to {_MAX_REDIRECTS} addresses with no fragment.",
            "Use https://, http:// on loopback, or your app's own scheme.",
        )
    shown = "".join(filter(str.isprintable, name[:100])).strip() if isinstance(name, str) else ""
    return Client(client_id, shown or "An unnamed client", uris)
