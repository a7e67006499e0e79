"""Reading what a browser or an OAuth client sends."""

from starlette.datastructures import QueryParams
from starlette.requests import Request

from app.core.errors import Code, Failure, invalid

MAX_FORM_BYTES = 64_000
_MAX_FIELDS = 500


async def read_body(request: Request, max_bytes: int = MAX_FORM_BYTES) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise Failure(Code.TOO_LARGE, f"The request is larger than {max_bytes:,} bytes.", "Send less.")
    return bytes(body)


async def read_form(request: Request, max_bytes: int = MAX_FORM_BYTES) -> QueryParams:
    body = await read_body(request, max_bytes)
    if body.count(b"&") > _MAX_FIELDS:
        raise invalid(f"The form has more than {_MAX_FIELDS} fields.", "Send fewer.")
    return QueryParams(body)
