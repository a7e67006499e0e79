"""A member's own pages: connecting a client, their tokens, and their calls."""

from collections.abc import Mapping
from functools import partial
from typing import get_args

from starlette.responses import Response

from app.console.audit_log import SEARCH_SECONDS
from app.console.console_request import ConsoleRequest, page
from app.console.paging import sliced
from app.core import clients
from app.core.codec import Json
from app.core.errors import invalid
from app.core.model import ROLE_SCOPES, Role, Scope, own_scopes
from app.core.spec import checked
from app.manage import records, tokens
from app.manage.specs import TokenSpec
from app.web.site import site_of

_RECENT = 50


def setups(visit: ConsoleRequest, token: str | None) -> Json:
    site = site_of(visit.request)
    base_url = site.base_url(visit.request)
    url = site.settings.token_url(base_url)
    return {
        "token": token,
        "cursor_link": clients.cursor_link(url, token),
        "configurations": {name: clients.configuration(name, url, token) for name in get_args(clients.ClientName)},
        "oauth_url": f"{base_url}/mcp" if site.settings.oauth else None,
        "oauth_link": clients.cursor_link(f"{base_url}/mcp", None),
    }


async def issue_token(visit: ConsoleRequest, actor: str, scopes: frozenset[Scope] = frozenset()) -> str:
    fields = {"expires": visit.sent("expires") or None, "label": visit.sent("label")}
    spec = checked(TokenSpec, actor=actor, scopes=scopes, **fields)
    return (await tokens.create(visit.manager, visit.caller.tenant.name, spec)).secret


async def revoke_token(back: str, visit: ConsoleRequest) -> Response:
    await tokens.revoke(visit.manager, visit.sent("id"), visit.caller.tenant.name)
    return visit.done(back, "revoked")


def as_shown(listed: list[Json], roles: Mapping[str, Role]) -> list[Json]:
    """Those of these members, active ones first and then the newest, with the scopes that they have in effect."""
    shown = [
        each | {"scopes": sorted(ROLE_SCOPES[role].intersection(Scope if each["scopes"] is None else each["scopes"]))}
        for each in listed
        if (role := roles.get(each["actor"]))
    ]
    return sorted(shown, key=lambda each: (each["status"] != "active", each["actor"], -each["created_at"].timestamp()))


async def _connect(visit: ConsoleRequest, token: str | None = None) -> Response:
    scopes = [scope for scope in Scope if scope in visit.caller.scopes]
    return visit.render("connect.html", scopes=scopes, setups=setups(visit, token))


async def _make_token(visit: ConsoleRequest) -> Response:
    if not (scopes := own_scopes(visit.form.getlist("scope")) & visit.caller.scopes):
        raise invalid("The token would be able to do nothing.", "Tick at least one scope.")
    return await _connect(visit, await issue_token(visit, visit.caller.actor, scopes))


async def _tokens(visit: ConsoleRequest) -> Response:
    caller = visit.caller
    listed = await tokens.listing(visit.manager, caller.tenant.name, caller.actor)
    own = as_shown(listed, {caller.actor: await tokens.role_of(visit.manager, caller)})
    return visit.render("tokens.html", tokens=sliced(visit, own, _RECENT))


async def _activity(visit: ConsoleRequest) -> Response:
    calls, refusals = await records.own(visit.manager, visit.caller, _RECENT, SEARCH_SECONDS)
    return visit.render("activity.html", records=calls, refusals=refusals)


routes = [
    page("/connect", "member", _connect, create=_make_token),
    page("/tokens", "member", _tokens, revoke=partial(revoke_token, "/tokens")),
    page("/activity", "member", _activity),
]
