"""Signing in, for the console and for OAuth alike."""

import re
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from app.core.errors import Code, Failure, Unauthenticated, not_found
from app.identity import bearer, memberships
from app.identity.memberships import Membership
from app.store import operator_links
from app.web.oidc import CALLBACK_PATH, SingleSignOn
from app.web.pages import pages, redirect
from app.web.sessions import Visitor
from app.web.site import Site, site_of

HOME = "/console"
_OWN_PAGE = re.compile(r"/(console|oauth/authorize)([/?][!-~]*)?")


def to_sign_in(request: Request, visitor: Visitor) -> Response:
    here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    # The consent form is the only one whose address also shows it.
    can_return = request.method == "GET" or request.url.path == "/oauth/authorize"
    query = urlencode({"next": here if can_return else HOME})
    return redirect(f"/signin/tenant?{query}" if visitor.person else f"/signin?{query}")


async def _with_token(request: Request) -> Response:
    site = site_of(request)
    visitor, problem = await site.sessions.visitor(request), None
    if request.method == "POST":
        token = (await site.sessions.form(request, visitor)).get("token", "").strip()
        try:
            await _check_personal(site, token)
        except Unauthenticated as refused:
            await site.record_refusal(request, refused)
            problem = refused.message if refused.owner else "That is not a personal token of this gateway."
        else:
            response = redirect(_next(request))
            await site.sessions.start(response, visitor, "token", token=token)
            return response
    status, has_sso = 401 if problem else 200, bool(site.oidc_issuer)
    page = pages.render("signin.html", status, visitor=visitor, next=_next(request), problem=problem, has_sso=has_sso)
    return site.sessions.remember(page, visitor)


async def _check_personal(site: Site, token: str) -> None:
    """An access token was given to one client for MCP. It must not open the console, or consent to another client."""
    bearer.check_token("bearer", token)
    caller = await site.authenticator.authenticate(f"Bearer {token}")
    if caller.credential != caller.lineage[-1]:
        raise Unauthenticated("malformed", "That is an OAuth access token. Use a personal token.", owner=caller.owner)


async def _start_sso(request: Request) -> Response:
    site = site_of(request)
    visitor = await site.sessions.visitor(request)
    url = await SingleSignOn(site, site.base_url(request), visitor.cookie).start(_next(request))
    return site.sessions.remember(redirect(url), visitor)


async def _finish_sso(request: Request) -> Response:
    site = site_of(request)
    visitor = await site.sessions.visitor(request)
    sso = SingleSignOn(site, site.base_url(request), visitor.cookie)
    async with site.provider_semaphore.take(site.network(request)):
        person, next_path = await sso.finish(request.query_params)
    found = await memberships.find(site.control, person)
    is_choice = len(found) > 1 or any(each.is_invitation for each in found)
    only = None if is_choice else memberships.the_only(found, person)
    response = redirect(f"/signin/tenant?{urlencode({'next': next_path})}" if is_choice else next_path)
    visitor = await site.sessions.start(response, visitor, "person", person=person)
    if only:
        await _enter(site, visitor, only)
    return response


async def _choose_tenant(request: Request) -> Response:
    site = site_of(request)
    visitor = await site.sessions.visitor(request)
    if not visitor.person:
        return redirect(f"/signin?{urlencode({'next': _next(request)})}")
    found = await memberships.find(site.control, visitor.person)
    if request.method != "POST":
        return pages.render("tenants.html", visitor=visitor, next=_next(request), memberships=found)
    chosen = (await site.sessions.form(request, visitor)).get("member")
    for membership in found:
        if chosen == f"{membership.tenant} {membership.actor}":
            await _enter(site, visitor, membership)
            return redirect(_next(request))
    raise not_found("membership", chosen, "Choose again.")


async def _enter(site: Site, visitor: Visitor, membership: Membership) -> None:
    assert visitor.person
    member_id = await memberships.enter(site.control, visitor.person, membership)
    (await site.authenticator.member(member_id, "sso")).admitted()
    await site.sessions.choose(visitor, member_id)


async def _as_operator(request: Request) -> Response:
    """Opening the link only shows a button, so that a chat program's preview cannot use it up."""
    site = site_of(request)
    visitor = await site.sessions.visitor(request)
    if request.method != "POST":
        page = pages.render("operator.html", visitor=visitor, code=request.query_params.get("code", ""))
        return site.sessions.remember(page, visitor)
    if not await operator_links.redeem(site.control, (await site.sessions.form(request, visitor)).get("code", "")):
        raise Failure(Code.FORBIDDEN, "This link was used or has expired.", "Run `gatepost console-link` for another.")
    response = redirect(HOME)
    await site.sessions.start(response, visitor, "operator")
    return response


async def _sign_out(request: Request) -> Response:
    site = site_of(request)
    visitor = await site.sessions.visitor(request)
    await site.sessions.form(request, visitor)
    await site.sessions.end(visitor)
    return redirect(f"/signin?{urlencode({'next': _next(request)})}")


def _next(request: Request) -> str:
    path = request.query_params.get("next", "")
    return path if _OWN_PAGE.fullmatch(path) else HOME


routes = [
    Route("/signin", _with_token, methods=["GET", "POST"]),
    Route("/signin/sso", _start_sso),
    Route(CALLBACK_PATH, _finish_sso),
    Route("/signin/tenant", _choose_tenant, methods=["GET", "POST"]),
    Route("/signin/operator", _as_operator, methods=["GET", "POST"]),
    Route("/signout", _sign_out, methods=["POST"]),
]
