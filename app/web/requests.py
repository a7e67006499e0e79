"""Reading what a browser or an OAuth client sends."""

from collections.abc import Callable
from typing import Any, TypeVar

from starlette.datastructures import QueryParams
from starlette.requests import Request

from app.aio.budget import Claim, offload
from app.core.codec import LARGE_BYTES, SMALL_BYTES, loads
from app.core.errors import Code, Failure, invalid

T = TypeVar("T")

MAX_FORM_BYTES = 64_000
_MAX_FIELDS = 500


async def read_body(request: Request, max_bytes: int = MAX_FORM_BYTES) -> bytes:
    body = bytearray()
    with Claim() as claim:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise Failure(Code.TOO_LARGE, f"The request is larger than {max_bytes:,} bytes.", "Send less.")
            if len(body) > SMALL_BYTES:
                claim.resize(2 * len(body))
    return bytes(body)


async def read_form(request: Request, max_bytes: int = MAX_FORM_BYTES) -> QueryParams:
    body = await read_body(request, max_bytes)
    if body.count(b"&") > _MAX_FIELDS:
        raise invalid(f"The form has more than {_MAX_FIELDS} fields.", "Send fewer.")
    return await _parsed(QueryParams, body)


async def read_json(request: Request) -> Any:
    """Raises ValueError."""
    return await _parsed(loads, await read_body(request))


async def _parsed(parse: Callable[[bytes], T], body: bytes) -> T:
    if len(body) <= LARGE_BYTES:
        return parse(body)
    with Claim() as claim:
        claim.resize(4 * len(body))
        return await offload(parse, body)
