"""A tenant admin's pages for members, their tokens, and writes that wait."""

from functools import partial
from typing import cast, get_args

from starlette.responses import Response

from app.console.account import as_shown, issue_token, revoke_token, setups
from app.console.console_request import ConsoleRequest, page
from app.console.paging import sliced
from app.core.errors import Failure
from app.core.model import Role
from app.core.names import fold
from app.manage import approvals, members, tokens
from app.manage.specs import MemberSpec

_PAGE = 50


def chosen_role(visit: ConsoleRequest) -> Role:
    return cast(Role, visit.chosen("role", get_args(Role)))


async def _members(visit: ConsoleRequest) -> Response:
    tenant, search = visit.caller.tenant.name, fold(visit.asked("search") or "")
    found = sliced(
        visit, [each for each in await members.listing(visit.manager, tenant) if search in each["actor"]], _PAGE
    )
    active = [each for each in await tokens.listing(visit.manager, tenant) if each["status"] == "active"]
    roles = {each["actor"]: each["role"] for each in found.shown}
    return visit.render("members.html", members=found, tokens=as_shown(active, roles))


def newcomer(visit: ConsoleRequest) -> tuple[str, MemberSpec]:
    return visit.sent("newcomer"), MemberSpec(role=chosen_role(visit), agent=visit.sent("kind") == "agent")


async def _add(visit: ConsoleRequest) -> Response:
    await members.add(visit.manager, visit.caller.tenant.name, *newcomer(visit))
    return visit.done("/members", "added")


async def _change(action: str, visit: ConsoleRequest) -> Response:
    member = visit.manager, visit.caller.tenant.name, visit.sent("actor")
    take_over = {"take over": True, "revoke": False}.get(visit.sent("issued"))
    try:
        if action == "remove":
            await members.remove(*member, take_over=take_over)
        else:
            spec = (
                MemberSpec(role=chosen_role(visit)) if action == "change" else MemberSpec(suspended=action == "suspend")
            )
            await members.change(*member, spec, take_over=take_over)
    except Failure as failure:
        if failure.topic != "issued tokens":
            raise
        return visit.render("issued_tokens.html", actor=visit.sent("actor"), tokens=await members.issued_by(*member))
    return visit.done("/members", "removed" if action == "remove" else "saved")


async def _token_for(visit: ConsoleRequest) -> Response:
    actor = visit.sent("actor")
    return visit.render(
        "issued.html", actor=actor, back="/members", setups=setups(visit, await issue_token(visit, actor))
    )


async def _approvals(visit: ConsoleRequest) -> Response:
    pending = await approvals.pending(visit.manager, visit.caller.tenant.name)
    return visit.render("approvals.html", pending=sliced(visit, pending, _PAGE))


async def _decide(visit: ConsoleRequest, *, approve: bool) -> Response:
    await approvals.decide(
        visit.manager, visit.caller.tenant.name, visit.sent("id"), approve=approve, note=visit.sent("note")
    )
    return visit.done("/approvals", "approved" if approve else "denied")


routes = [
    page(
        "/members",
        "admin",
        _members,
        add=_add,
        token=_token_for,
        revoke=partial(revoke_token, "/members"),
        **{action: partial(_change, action) for action in ("change", "suspend", "resume", "remove")},
    ),
    page(
        "/approvals", "admin", _approvals, approve=partial(_decide, approve=True), deny=partial(_decide, approve=False)
    ),
]
