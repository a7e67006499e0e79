"""Failures as pages."""

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from app.core.errors import Code, ControlUnavailable, Failure, Unauthenticated
from app.web.pages import pages
from app.web.site import site_of

_STATUSES = {
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.TOO_LARGE: 413,
    Code.RATE_LIMITED: 429,
    Code.BUSY: 429,
    Code.DATABASE_UNAVAILABLE: 503,
}


def status_of(failure: Failure) -> int:
    return _STATUSES.get(failure.code, 400)


async def _show(request: Request, error: Exception) -> Response:
    match error:
        case Failure():
            status, message, hint = status_of(error), error.message, error.hint
        case Unauthenticated():
            await site_of(request).record_refusal(request, error)
            status, message, hint = max(403, error.status), "You could not be signed in.", error.message
        case _:
            status, message, hint = 503, "The gateway cannot reach its control database.", "Try again shortly."
    page = pages.render("error.html", status, message=message, hint=hint)
    if status == 503:
        page.headers["retry-after"] = "2"
    return page


async def _no_such_page(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(error.detail, error.status_code, error.headers)
    hint = "Check the address. MCP clients connect to /mcp."
    page = pages.render("error.html", error.status_code, message="There is no page here.", hint=hint)
    page.headers.update(error.headers or {})
    return page


handlers = {
    **dict.fromkeys((Failure, Unauthenticated, ControlUnavailable, ClientDisconnect), _show),
    HTTPException: _no_such_page,
}
