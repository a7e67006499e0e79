"""The task board. A person's lease is kept in a cookie, so it belongs to that browser as an agent's does to it."""

from functools import partial
from urllib.parse import quote

from starlette.responses import Response

from app.console.console_request import ConsoleRequest, page
from app.core.codec import Json
from app.core.model import Scope
from app.crypto import signing
from app.features.tasks import views
from app.features.tasks.actions import check_access, perform
from app.manage import keys, members
from app.web.pages import redirect
from app.web.site import site_of

_COLUMNS = {"open": "Open", "leased": "In progress", "parked": "Needs a person", "done": "To review"}
_CLOSED = {"accepted": "Accepted", "cancelled": "Cancelled"}
_CARDS = 30
_PAGE_BYTES = 4_000_000
_LEASE_COOKIE = "gatepost-lease"
_PERSONS_LEASE_SECONDS = 14_400


async def _board(visit: ConsoleRequest) -> Response:
    caller = visit.caller
    caller.require(Scope.TASKS)
    if not caller.tenant.tasks:
        return visit.render("board.html", columns=None)
    only = visit.asked("status")
    shown = {status: title for status, title in (_COLUMNS | _CLOSED).items() if status == only} or _COLUMNS
    listing = partial(
        views.listing, visit.manager.control, caller.tenant.id, _PAGE_BYTES, limit=_CARDS, cursor=visit.asked("cursor")
    )
    columns = [{"status": status, "title": title, **await listing(status=status)} for status, title in shown.items()]
    return visit.render("board.html", columns=columns, closed=_CLOSED, actors=await _actors(visit))


async def _create(visit: ConsoleRequest) -> Response:
    given = {name: visit.sent(name) or None for name in ("title", "description", "priority", "assignee")}
    return _to_task((await perform(visit.board, visit.caller, "create_task", **given))["task_id"])


async def _task(visit: ConsoleRequest) -> Response:
    check_access(visit.caller)
    task_id = visit.request.path_params["task_id"]
    task = await views.detail(
        visit.manager.control, visit.caller.tenant.id, task_id, _PAGE_BYTES, visit.asked("cursor")
    )
    for each in task["artifacts"]:
        if visit.asked("artifact") == str(each["number"]):
            each |= await views.artifact(visit.manager.control, visit.caller.tenant.id, task_id, each["number"])
    is_mine = task.get("holder") == visit.caller.actor and _LEASE_COOKIE in visit.request.cookies
    receipt = await _verified(visit, task) if "receipt" in task else None
    return visit.render("task.html", task=task, is_mine=is_mine, receipt=receipt, actors=await _actors(visit))


async def _verified(visit: ConsoleRequest, task: Json) -> Json:
    try:
        claims = signing.verify(task["receipt"], await keys.published(visit.manager), "receipt")
        if (claims["tenant_id"], claims["task_id"]) != (str(visit.caller.tenant.id), task["task_id"]):
            raise signing.NotGenuine("it belongs to another task")
    except signing.NotGenuine as error:
        return {"problem": str(error)}
    return claims


async def _take(visit: ConsoleRequest) -> Response:
    task_id = visit.request.path_params["task_id"]
    claimed = await perform(
        visit.board, visit.caller, "claim_task", task_id=task_id, lease_seconds=_PERSONS_LEASE_SECONDS
    )
    response = _to_task(claimed["task_id"])
    is_https = site_of(visit.request).base_url(visit.request).startswith("https:")
    response.set_cookie(
        _LEASE_COOKIE,
        claimed["lease"],
        7 * 86_400,
        path=response.headers["location"],
        secure=is_https,
        httponly=True,
    )
    return response


async def _as_holder(action: str, fields: tuple[str, ...], visit: ConsoleRequest) -> Response:
    task_id, lease = visit.request.path_params["task_id"], visit.request.cookies.get(_LEASE_COOKIE, "")
    given = {name: visit.sent(name) or None for name in fields}
    await perform(visit.board, visit.caller, action, task_id=task_id, lease=lease, **given)
    return _to_task(task_id)


async def _review(verdict: str, visit: ConsoleRequest) -> Response:
    task_id, note = visit.request.path_params["task_id"], visit.sent("reason") or None
    await perform(visit.board, visit.caller, "review_task", task_id=task_id, verdict=verdict, note=note)
    return _to_task(task_id)


async def _actors(visit: ConsoleRequest) -> list[str]:
    return await members.colleagues(visit.manager, visit.caller.tenant.name)


def _to_task(task_id: str) -> Response:
    return redirect(f"/console/tasks/{quote(task_id)}")


routes = [
    page("/tasks", "member", _board, create=_create),
    page(
        "/tasks/{task_id}",
        "member",
        _task,
        take=_take,
        renew=partial(_as_holder, "renew_lease", ()),
        attach=partial(_as_holder, "add_artifact", ("name", "url", "content")),
        handoff=partial(_as_holder, "handoff_task", ("note", "to")),
        complete=partial(_as_holder, "complete_task", ("summary",)),
        **{verdict: partial(_review, verdict) for verdict in ("accept", "reopen", "cancel")},
    ),
]
