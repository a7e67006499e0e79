"""One request to the console, and the one gate that every page and form passes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlencode

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from app.console import formatting
from app.console.health import Health
from app.core.errors import Code, Failure, invalid
from app.core.model import Caller, Scope
from app.features.tasks.board import Board
from app.gateway.pipeline import Pipeline
from app.manage import operators
from app.manage.operation import Manager
from app.manage.principal import Principal
from app.postgres.source import Sources
from app.web.errors import status_of
from app.web.managers import Managers
from app.web.pages import Pages, redirect
from app.web.sessions import Visitor
from app.web.signin import to_sign_in
from app.web.site import site_of

Audience = Literal["anyone", "member", "admin", "operator"]
View = Callable[["ConsoleRequest"], Awaitable[Response]]

# A member's form holds at most a statement, and an operator's a pack. Percent-encoding triples either.
_FORM_BYTES = {"operator": 6_500_000}
_USUAL_FORM_BYTES = 400_000
# No limit stands in the way of these, or of the pages that have them.
_ENDS_ACCESS = frozenset({"revoke", "suspend", "remove"})
_DONE = {
    "added": "Added.",
    "saved": "Saved.",
    "removed": "Removed.",
    "revoked": "Revoked. It stops working within two seconds.",
    "approved": "Approved. The caller can now make the same call again, within an hour.",
    "denied": "Denied.",
}

_pages = Pages(__package__)
_pages.templates.filters.update(formatting.FILTERS)


@dataclass
class Console:
    managers: Managers
    pipeline: Pipeline
    sources: Sources
    health: Health = field(default_factory=Health)


@dataclass
class ConsoleRequest:
    request: Request
    visitor: Visitor
    console: Console
    manager: Manager
    form: QueryParams = field(default_factory=QueryParams)
    problem: Failure | None = None

    @property
    def caller(self) -> Caller:
        assert self.visitor.caller
        return self.visitor.caller

    @property
    def board(self) -> Board:
        return Board(self.manager.control)

    def asked(self, name: str) -> str | None:
        """From the query string."""
        return self.request.query_params.get(name, "").replace("\0", "").strip() or None

    def sent(self, name: str) -> str:
        """From the form. A browser sends every line break as CRLF, whatever was typed."""
        return self.form.get(name, "").replace("\r\n", "\n")

    def chosen(self, name: str, choices: tuple[str, ...]) -> str:
        if self.sent(name) not in choices:
            raise invalid(f"That is not a valid {name}.", f"Choose one of: {', '.join(choices)}.")
        return self.sent(name)

    def link(self, **changes: object) -> str:
        """This page with some of its query changed."""
        query = dict(self.request.query_params) | {"done": None} | changes
        return f"?{urlencode({name: value for name, value in query.items() if value})}"

    def render(self, template: str, /, **values: object) -> HTMLResponse:
        status = status_of(self.problem) if self.problem else 200
        done = None if self.form else _DONE.get(self.asked("done") or "")
        return _pages.render(template, status, visit=self, visitor=self.visitor, done=done, page=values)

    def done(self, path: str, outcome: str) -> Response:
        """Staying on a page keeps its search and its place in the list."""
        stays = self.request.url.path == f"/console{path}"
        return redirect(f"/console{path}{self.link(done=outcome) if stays else f'?done={outcome}'}")


def page(path: str, audience: Audience, show: View, **actions: View) -> Route:
    """A page, and by the value of its `action` field, what each of its forms does.

    A form that fails comes back filled in, with the reason above it.
    """

    async def endpoint(request: Request) -> Response:
        sessions, console = site_of(request).sessions, request.app.state.console
        visitor = await sessions.visitor(request)
        if not (visitor.caller or visitor.is_operator):
            return to_sign_in(request, visitor)
        address = site_of(request).address(request)
        caller = visitor.caller
        principal = Principal.member(caller, address) if caller else operators.in_console(visitor.cookie, address)
        visit = ConsoleRequest(request, visitor, console, console.managers.of(principal))
        try:
            _admit(visitor, audience)
            if request.method != "POST":
                ends_access = not _ENDS_ACCESS.isdisjoint(actions)
                await console.managers.admit(principal, "console", is_change=False, ends_access=ends_access)
            return await answer(visit)
        except Failure as failure:
            visit.problem = failure
            is_within_section = failure.code != Code.FORBIDDEN and (request.path_params or request.url.query)
            return visit.render("problem.html", back=path.partition("/{")[0] if is_within_section else "")

    async def answer(visit: ConsoleRequest) -> Response:
        request, visitor = visit.request, visit.visitor
        if request.method == "POST":
            max_bytes = _FORM_BYTES.get(audience, _USUAL_FORM_BYTES)
            visit.form = await site_of(request).sessions.form(request, visitor, max_bytes)
            try:
                action = visit.sent("action")
                # The pipeline counts a tool's run itself.
                charge = {"is_change": action != "run", "ends_access": action in _ENDS_ACCESS}
                await visit.console.managers.admit(visit.manager.principal, "console", **charge)
                return await actions[visit.chosen("action", tuple(actions))](visit)
            except Failure as failure:
                visit.problem = failure
        return await show(visit)

    return ConsoleRoute(f"/console{path}", endpoint, audience, tuple(actions))


class ConsoleRoute(Route):
    def __init__(
        self,
        path: str,
        endpoint: Callable[[Request], Awaitable[Response]],
        audience: Audience,
        actions: tuple[str, ...],
    ) -> None:
        super().__init__(path, endpoint, methods=["GET", "POST"] if actions else ["GET"])
        self.audience = audience
        self.actions = actions


def _admit(visitor: Visitor, audience: Audience) -> None:
    if audience == "operator" and not visitor.is_operator:
        raise Failure(Code.FORBIDDEN, "This page is for operators.", "They sign in with a one-time link.")
    if audience in {"member", "admin"}:
        if not visitor.caller:
            raise Failure(Code.FORBIDDEN, "This page is for a tenant's members.", "Sign out, then sign in as one.")
        if audience == "admin":
            visitor.caller.require(Scope.ADMIN)
