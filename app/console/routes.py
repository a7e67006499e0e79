"""Every page of the console."""

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from app.console import account, audit_log, charts, operating, tasks, team, workbench
from app.console.visit import Visit, page
from app.web.pages import redirect


async def _home(visit: Visit) -> Response:
    return redirect("/console/tenants" if visit.visitor.is_operator else "/console/connect")


routes = [
    Route("/", RedirectResponse("/console")),
    page("", "anyone", _home),
    *(route for module in (account, workbench, tasks, team, audit_log, charts, operating) for route in module.routes),
]
