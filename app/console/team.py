"""A tenant admin's pages for members, their tokens, and writes that wait."""

from functools import partial
from typing import cast, get_args

from starlette.responses import Response

from app.console.account import as_shown, issue_token, revoke_among, setups
from app.console.console_request import ConsoleRequest, page
from app.console.paging import sliced
from app.core.errors import invalid
from app.core.model import Role
from app.store import approvals, members, tokens
from app.store.actions import record_action
from app.store.names import fold

_PAGE = 50


def chosen_role(visit: ConsoleRequest) -> Role:
    return cast(Role, visit.chosen("role", get_args(Role)))


async def _members(visit: ConsoleRequest) -> Response:
    tenant_id, search = visit.caller.tenant.id, fold(visit.asked("search") or "")
    found = sliced(
        visit, [each for each in await members.listing(visit.control, tenant_id) if search in each["actor"]], _PAGE
    )
    active = [each for each in await tokens.listing(visit.control, tenant_id) if each["status"] == "active"]
    roles = {each["actor"]: each["role"] for each in found.shown}
    return visit.render("members.html", members=found, tokens=as_shown(active, roles))


async def _add(visit: ConsoleRequest) -> Response:
    actor, role, is_agent = visit.sent("newcomer"), chosen_role(visit), visit.sent("kind") == "agent"
    async with visit.control.transaction() as transaction:
        await members.add(transaction, visit.caller.tenant.id, actor, role, is_agent=is_agent, origin="invited")
        await record_action(transaction, visit.caller, "add member", {"actor": actor, "role": role, "agent": is_agent})
    return visit.done("/members", "added")


async def _change(action: str, visit: ConsoleRequest) -> Response:
    caller, actor = visit.caller, visit.sent("actor")
    if fold(actor) == caller.actor:
        raise invalid("You cannot change your own membership.", "Ask another admin, or an operator.")
    role = chosen_role(visit) if action == "change" else None
    async with visit.control.transaction() as transaction:
        if action == "remove":
            await members.remove(transaction, caller.tenant.id, actor)
        else:
            suspended = None if role else action == "suspend"
            await members.change(transaction, caller.tenant.id, actor, role=role, suspended=suspended)
        await record_action(transaction, caller, f"{action} member", {"actor": actor, "role": role})
    return visit.done("/members", "removed" if action == "remove" else "saved")


async def _token_for(visit: ConsoleRequest) -> Response:
    actor = visit.sent("actor")
    return visit.render(
        "issued.html", actor=actor, back="/members", setups=setups(visit, await issue_token(visit, actor))
    )


async def _revoke(visit: ConsoleRequest) -> Response:
    await revoke_among(visit, await tokens.listing(visit.control, visit.caller.tenant.id))
    return visit.done("/members", "revoked")


async def _approvals(visit: ConsoleRequest) -> Response:
    pending = await approvals.pending(visit.control, visit.caller.tenant.id)
    return visit.render("approvals.html", pending=sliced(visit, pending, _PAGE))


async def _decide(visit: ConsoleRequest, *, approve: bool) -> Response:
    await approvals.decide(visit.control, visit.caller, visit.sent("id"), approve=approve, note=visit.sent("note"))
    return visit.done("/approvals", "approved" if approve else "denied")


routes = [
    page(
        "/members",
        "admin",
        _members,
        add=_add,
        token=_token_for,
        revoke=_revoke,
        **{action: partial(_change, action) for action in ("change", "suspend", "resume", "remove")},
    ),
    page(
        "/approvals", "admin", _approvals, approve=partial(_decide, approve=True), deny=partial(_decide, approve=False)
    ),
]
