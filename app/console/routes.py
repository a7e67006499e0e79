"""Every page of the console."""

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from app.console import account, audit_log, charts, operator_pages, tasks, team, tool_pages
from app.console.console_request import ConsoleRequest, page
from app.web.pages import redirect


async def _home(visit: ConsoleRequest) -> Response:
    return redirect("/console/tenants" if visit.visitor.is_operator else "/console/connect")


routes = [
    Route("/", RedirectResponse("/console")),
    page("", "anyone", _home),
    *(
        route
        for module in (account, tool_pages, tasks, team, audit_log, charts, operator_pages)
        for route in module.routes
    ),
]
