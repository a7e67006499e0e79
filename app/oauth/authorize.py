"""The authorization endpoint: who is asking, for what, and whether the person agrees."""

import re
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response

from app.core.errors import Code, Failure
from app.core.model import Scope, own_scopes
from app.oauth import clients, redirects
from app.oauth.clients import Client
from app.oauth.errors import OAuthError
from app.oauth.grants import Grants
from app.web.pages import Pages, redirect
from app.web.signin import to_sign_in
from app.web.site import site_of

_pages = Pages(__package__)


async def authorize(request: Request) -> Response:
    """A bad request gets a page and no redirect: anyone can register, so a redirect would be an open one."""
    site, asked = site_of(request), request.query_params
    base_url, client_id = site.base_url(request), asked.get("client_id", "")
    _check_request(asked, base_url)
    visitor = await site.sessions.visitor(request)
    if not clients.is_document(client_id):
        client = await clients.stored(site.control, client_id)
    elif visitor.caller:
        async with site.document_semaphore.take(visitor.caller.tenant.name):
            client = await clients.current(site.control, client_id)
    else:  # A stranger cannot make the gateway fetch anything.
        return to_sign_in(request, visitor)
    redirect_uri = _redirect_uri(client, asked.get("redirect_uri"))
    if not (caller := visitor.caller):
        return to_sign_in(request, visitor)

    scopes = caller.scopes & (own_scopes(asked.get("scope", "").split()) or set(Scope) - {Scope.ADMIN})
    if not scopes:
        raise Failure(Code.FORBIDDEN, "You have none of the scopes that the client asks for.", "Ask a tenant admin.")
    if request.method != "POST":
        return _pages.render(
            "consent.html",
            leads_away=True,
            visitor=visitor,
            here=f"{request.url.path}?{request.url.query}",
            client=client,
            publisher=urlsplit(client.id).netloc,
            destination=redirects.destination(redirect_uri),
            scopes=[scope for scope in Scope if scope in scopes],
        )

    form = await site.sessions.form(request, visitor)
    if form.get("tenant") != caller.tenant.name:
        raise Failure(Code.FORBIDDEN, "You have switched tenant since that page was shown.", "Go back and reload it.")
    answer = {"error": "access_denied"}
    if form.get("answer") == "allow" and (allowed := scopes & own_scopes(form.getlist("scope"))):
        grants = Grants(site.control, site.authenticator)
        answer = {"code": await grants.allow(caller, client, allowed, redirect_uri, asked["code_challenge"])}
    answer |= {"iss": base_url} | ({"state": asked["state"]} if "state" in asked else {})
    return redirect(f"{redirect_uri}{'&' if '?' in redirect_uri else '?'}{urlencode(answer)}")


def check_parameters(given: QueryParams, base_url: str) -> None:
    """Tokens are good at this gateway alone, so it issues none for another resource (RFC 8707)."""
    names = [name for name, _ in given.multi_items() if name != "resource"]
    if len(names) > len(set(names)):
        raise OAuthError("invalid_request", "A parameter is given twice.", "Send each once.")
    if any(each.rstrip("/").lower() not in {base_url, f"{base_url}/mcp"} for each in given.getlist("resource") if each):
        raise OAuthError("invalid_target", "The client asks for another resource.", f"Connect it to {base_url}/mcp.")


def _check_request(asked: QueryParams, base_url: str) -> None:
    if asked.get("response_type") != "code":
        raise OAuthError("unsupported_response_type", "The client must ask for response_type=code.")
    if asked.get("code_challenge_method") != "S256" or not re.fullmatch(
        r"[\w-]{43}", asked.get("code_challenge", ""), re.ASCII
    ):
        raise OAuthError("invalid_request", "The client must use PKCE, with code_challenge_method=S256.")
    check_parameters(asked, base_url)


def _redirect_uri(client: Client, asked: str | None) -> str:
    if asked is None and len(client.redirect_uris) == 1:
        return client.redirect_uris[0]
    if asked and any(redirects.matches(each, asked) for each in client.redirect_uris):
        return asked
    raise OAuthError("invalid_request", "The redirect_uri is not one that this client registered.")
