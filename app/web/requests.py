"""Reading what a browser or an OAuth client sends.

Anyone can send a body of up to MAX_FORM_BYTES, so those have bounds of their own, and no part of the tenants' memory.
Only someone who has signed in is allowed a larger one, which holds a Claim.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from starlette.datastructures import QueryParams
from starlette.requests import Request

from app.aio.budget import Claim, offload, sender
from app.core.codec import LARGE_BYTES, SMALL_BYTES, loads
from app.core.errors import Code, Failure, invalid

T = TypeVar("T")

MAX_FORM_BYTES = 64_000
UNCLAIMED_BYTES = "gatepost.unclaimed_bytes"
"""In a request's scope, how much is held while its body is unfinished, for the connection to count."""
# About what a handler holds while it waits, however little has been sent.
_HANDLER_BYTES = 30_000
_MAX_FIELDS = 500
_MAX_WAITING_BYTES, _MAX_PARTY_WAITING_BYTES = 8_000_000, 1_000_000

_waiting_bytes: Counter[Hashable] = Counter()


async def read_body(request: Request, max_bytes: int = MAX_FORM_BYTES) -> bytes:
    body = bytearray()
    if is_unclaimed := max_bytes <= MAX_FORM_BYTES:
        request.scope[UNCLAIMED_BYTES] = _HANDLER_BYTES
    with Claim() as claim:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise Failure(Code.TOO_LARGE, f"The request is larger than {max_bytes:,} bytes.", "Send less.")
            if is_unclaimed:
                request.scope[UNCLAIMED_BYTES] = _HANDLER_BYTES + len(body)
            elif len(body) > SMALL_BYTES:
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
    if len(body) <= MAX_FORM_BYTES:
        with _waiting(len(body)):
            return await offload(parse, body)
    with Claim() as claim:
        claim.resize(4 * len(body))
        return await offload(parse, body)


@contextmanager
def _waiting(size: int) -> Iterator[None]:
    party = sender.get()
    if _waiting_bytes[party] + size > _MAX_PARTY_WAITING_BYTES or _waiting_bytes.total() + size > _MAX_WAITING_BYTES:
        raise Failure(Code.BUSY, "Too many large forms are being read.", "Try again shortly.", retry_after_seconds=1)
    _waiting_bytes[party] += size
    try:
        yield
    finally:
        _waiting_bytes[party] -= size
        if not _waiting_bytes[party]:
            del _waiting_bytes[party]
