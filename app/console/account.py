"""A member's own pages: connecting a client, their tokens, and their calls."""

from collections.abc import Mapping
from typing import get_args

from starlette.responses import Response

from app.console.audit_log import SEARCH_SECONDS
from app.console.console_request import ConsoleRequest, page
from app.console.paging import sliced
from app.core import clients
from app.core.codec import Json
from app.core.durations import parse_duration
from app.core.errors import invalid, not_found
from app.core.model import ROLE_SCOPES, Role, Scope, own_scopes
from app.store import audit, members, tokens
from app.store.actions import record_action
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
    caller, life = visit.caller, parse_duration(visit.sent("expires") or "90d")
    async with visit.control.transaction() as transaction:
        issued = await tokens.issue(
            transaction, caller.tenant.id, actor, "personal", scopes, life, visit.sent("label").strip(), caller
        )
        await record_action(transaction, caller, "create token", {"id": issued.id, "for": actor})
    return issued.secret


async def revoke_among(visit: ConsoleRequest, revocable: list[Json]) -> None:
    if (token_id := visit.sent("id")) not in {each["id"] for each in revocable}:
        raise not_found("token", token_id, "Reload the page.")
    async with visit.control.transaction() as transaction:
        await tokens.revoke(transaction, token_id, visit.caller.tenant.id)
        await record_action(transaction, visit.caller, "revoke token", {"id": token_id})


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


async def _role(visit: ConsoleRequest) -> Role:
    role: Role = (await members.find(visit.control, visit.caller.tenant.id, visit.caller.actor))["role"]
    return role


async def _is_narrowed(visit: ConsoleRequest) -> bool:
    """A token with fewer scopes than its member must not learn about the member's other credentials, or end them."""
    return visit.caller.scopes < ROLE_SCOPES[await _role(visit)] - {Scope.ADMIN}


async def _own_tokens(visit: ConsoleRequest) -> list[Json]:
    listed = await tokens.listing(visit.control, visit.caller.tenant.id, visit.caller.actor)
    if await _is_narrowed(visit):
        return [each for each in listed if visit.caller.credential in {each["id"], *each["made_from"]}]
    return listed


async def _tokens(visit: ConsoleRequest) -> Response:
    own = as_shown(await _own_tokens(visit), {visit.caller.actor: await _role(visit)})
    return visit.render("tokens.html", tokens=sliced(visit, own, _RECENT))


async def _revoke(visit: ConsoleRequest) -> Response:
    await revoke_among(visit, await _own_tokens(visit))
    return visit.done("/tokens", "revoked")


async def _activity(visit: ConsoleRequest) -> Response:
    caller = visit.caller
    credential = caller.credential if await _is_narrowed(visit) else None
    own = audit.Filter(caller.tenant.name, caller.tenant.id, caller.actor, credential=credential)
    return visit.render(
        "activity.html",
        records=(await audit.newest(visit.control, own, _RECENT, timeout=SEARCH_SECONDS, cut_arguments=True)).records,
        refusals=await audit.failed_sign_ins(visit.control, own, _RECENT // 5),
    )


routes = [
    page("/connect", "member", _connect, create=_make_token),
    page("/tokens", "member", _tokens, revoke=_revoke),
    page("/activity", "member", _activity),
]
