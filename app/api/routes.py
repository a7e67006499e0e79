"""The API's place among the gateway's routes."""

from functools import cache
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, compile_path

from app.api import openapi
from app.api.endpoint import PREFIX, failed, reply
from app.api.handlers import ENDPOINTS
from app.core.codec import Json
from app.core.errors import Code, Failure

_PATTERNS = [(compile_path(PREFIX + each.path)[0], each) for each in ENDPOINTS]


@cache
def _document() -> Json:
    return openapi.document(ENDPOINTS)


async def _describe(_: Request) -> Response:
    return reply(_document())


async def _dispatch(request: Request) -> Response:
    """It matches the path as it was sent, since the name of a group or a member may hold an encoded slash."""
    path = request.scope["raw_path"].decode("latin-1")
    found = {each.method: (each, match) for pattern, each in _PATTERNS if (match := pattern.match(path))}
    if request.method in found:
        endpoint, match = found[request.method]
        request.scope["path_params"] = {name: unquote(value) for name, value in match.groupdict().items()}
        return await endpoint.respond(request)
    failure = Failure(Code.NOT_FOUND, "The API has no such operation.", f"See {PREFIX}/openapi.json.")
    return reply(failure.to_json(), 405, {"allow": ", ".join(found)}) if found else failed(failure)


routes = [
    Route(f"{PREFIX}/openapi.json", _describe),
    Route(PREFIX + "/{rest:path}", _dispatch, methods=["GET", "PUT", "POST", "PATCH", "DELETE"]),
]
