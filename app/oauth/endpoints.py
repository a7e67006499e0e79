"""The OAuth endpoints that programs call."""

import base64
from collections.abc import Awaitable, Callable
from urllib.parse import unquote_plus

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from app.core.codec import Json
from app.core.errors import Code, ControlUnavailable, Failure, Unauthenticated, not_found
from app.core.model import Scope, own_scopes
from app.core.names import fold
from app.core.settings import Settings
from app.identity import bearer, memberships
from app.identity.discovery import RESOURCE_METADATA_PATH, resource_metadata
from app.oauth import clients
from app.oauth.authorize import authorize, check_parameters
from app.oauth.clients import Client
from app.oauth.errors import OAuthError
from app.oauth.grants import Grants
from app.web.errors import status_of
from app.web.requests import read_form, read_json
from app.web.site import site_of

_GRANT_TYPES = ("authorization_code", "refresh_token", "client_credentials")
_NO_STORE = {"cache-control": "no-store"}


def routes(settings: Settings) -> list[Route]:
    """Nothing answers unless it is configured: Cursor ignores its headers as soon as discovery does."""
    served = []
    if settings.offers_oauth:
        served += [_json(path, _resource, "GET") for path in (RESOURCE_METADATA_PATH, f"{RESOURCE_METADATA_PATH}/mcp")]
    if settings.jwt_issuer:
        served.append(_json("/oauth/invitations/{tenant}", _accept_invitation))
    if settings.oauth:
        served += [
            _json("/.well-known/oauth-authorization-server", _server, "GET"),
            _json("/oauth/register", _register, status=201),
            Route("/oauth/authorize", authorize, methods=["GET", "POST"]),
            _json("/oauth/token", _token),
            _json("/oauth/revoke", _revoke),
        ]
    return served


def _json(path: str, handle: Callable[[Request], Awaitable[Json]], method: str = "POST", status: int = 200) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            return JSONResponse(await handle(request), status, _NO_STORE)
        except Unauthenticated as refused:
            await site_of(request).record_refusal(request, refused)
            error = "invalid_token" if handle is _accept_invitation else "invalid_client"
            return _refusal(refused.status, error, refused.message)
        except OAuthError as failure:
            return _refusal(401 if failure.error == "invalid_client" else status_of(failure), failure.error, failure)
        except Failure as failure:
            return _refusal(status_of(failure), "invalid_request", failure)
        except ControlUnavailable:
            return _refusal(503, "server_error", "The gateway cannot reach its control database. Try again shortly.")

    return Route(path, endpoint, methods=[method])


def _refusal(status: int, error: str, description: object) -> Response:
    headers = dict(_NO_STORE)
    if status == 401:
        headers["www-authenticate"] = f'{"Bearer" if error == "invalid_token" else "Basic"} realm="gatepost"'
    elif status in {429, 503}:
        # On most other errors, a client throws its tokens away.
        error, headers["retry-after"] = "temporarily_unavailable", "60" if status == 429 else "2"
    return JSONResponse({"error": error, "error_description": str(description)}, status, headers)


async def _resource(request: Request) -> Json:
    site = site_of(request)
    return resource_metadata(site.settings, site.base_url(request))


async def _server(request: Request) -> Json:
    base_url = site_of(request).base_url(request)
    return {
        "issuer": base_url,
        "authorization_endpoint": f"{base_url}/oauth/authorize",
        "token_endpoint": f"{base_url}/oauth/token",
        "registration_endpoint": f"{base_url}/oauth/register",
        "revocation_endpoint": f"{base_url}/oauth/revoke",
        "scopes_supported": list(Scope),
        "response_types_supported": ["code"],
        "grant_types_supported": _GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": clients.AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": clients.AUTH_METHODS,
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }


async def _register(request: Request) -> Json:
    site = site_of(request)
    try:
        metadata = await read_json(request)
    except ValueError:
        metadata = None
    if not isinstance(metadata, dict):
        raise OAuthError("invalid_client_metadata", "The body is not a JSON object.", "Send RFC 7591 metadata.")
    return await clients.register(site.control, metadata, site.network(request))


async def _token(request: Request) -> Json:
    site, form = site_of(request), await read_form(request)
    grants, scopes = Grants(site.control, site.authenticator), own_scopes(form.get("scope", "").split())
    check_parameters(form, site.base_url(request))
    match form.get("grant_type"):
        case "authorization_code":
            code, verifier = form.get("code", ""), form.get("code_verifier", "")
            return await grants.for_code(await _client(request, form), code, form.get("redirect_uri"), verifier)
        case "refresh_token":
            return await grants.for_refresh_token(await _client(request, form), form.get("refresh_token", ""), scopes)
        case "client_credentials":
            return await grants.for_agent(*_credentials(request, form), scopes)
    raise OAuthError("unsupported_grant_type", "That grant_type is not supported.", f"Use {', '.join(_GRANT_TYPES)}.")


async def _revoke(request: Request) -> Json:
    site, form = site_of(request), await read_form(request)
    grants, (client_id, secret) = Grants(site.control, site.authenticator), _credentials(request, form)
    await (grants.agent(client_id, secret) if client_id.startswith("tok_") else _client(request, form))
    if not form.get("token"):
        raise OAuthError("invalid_request", "The token parameter is missing.", "Send the token to revoke.")
    await grants.revoke(client_id, form["token"])
    return {}


async def _accept_invitation(request: Request) -> Json:
    """For people who have only an outside JWT. The others accept when they choose a tenant."""
    site, tenant = site_of(request), request.path_params["tenant"]
    assert site.jwt_issuer
    _, token = bearer.split(request.headers.get("authorization"))
    person = site.jwt_issuer.person(await site.jwt_issuer.claims(token))
    for membership in await memberships.find(site.control, person):
        if membership.tenant == fold(tenant):
            await memberships.enter(site.control, person, membership)
            return {"tenant": tenant, "actor": membership.actor}
    raise not_found("invitation from", tenant, "Ask one of its admins to add you.")


async def _client(request: Request, form: QueryParams) -> Client:
    client_id, secret = _credentials(request, form)
    client = await clients.stored(site_of(request).control, client_id)
    if not client.accepts(secret):
        raise OAuthError("invalid_client", "The client secret is wrong.", "Register the client again.")
    return client


def _credentials(request: Request, form: QueryParams) -> tuple[str, str]:
    scheme, encoded = bearer.split(request.headers.get("authorization"))
    if scheme != "basic":
        return form.get("client_id", ""), form.get("client_secret", "")
    try:
        client_id, secret = base64.b64decode(encoded).decode().split(":", 1)
    except ValueError:
        raise Failure(Code.INVALID_ARGUMENTS, "The Basic credentials are malformed.", "Encode ID:SECRET.") from None
    return unquote_plus(client_id), unquote_plus(secret)
