"""JSON in and out, with no number rounded on the way."""

import json
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import orjson

Json = dict[str, Any]

MAX_DEPTH = 64
# A message up to the first size needs no claim on memory. One past the second is handled off the event loop.
SMALL_BYTES, LARGE_BYTES = 2048, 4096
_CONTAINERS = (dict, list)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_AS_ZEROS = bytes.maketrans(b"123456789.E", b"0000000000e")


def dumps(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_UTC_Z).decode()


def compact(encoded: bytes) -> bytes:
    """A copy to keep, since orjson's own has kilobytes of room to spare."""
    return bytes(memoryview(encoded))


def loads(data: bytes) -> Any:
    """Parse a client's JSON, or raise ValueError.

    A number that Python's or orjson's own types would round becomes an `orjson.Fragment`,
    which writes itself out digit for digit.
    """
    value = orjson.loads(data)
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH and _is_too_deep(value):
        raise ValueError(_TOO_DEEP)
    # A float keeps 15 digits, and fewer when it is tiny.
    digits = data.translate(_AS_ZEROS)
    if b"0" * 16 not in digits and b"0e-000" not in digits:
        return value
    del value
    try:
        return json.loads(data, parse_int=_exact_int, parse_float=_exact_float)
    except RecursionError:
        # A repeated key hides its first value from the check above.
        raise ValueError(_TOO_DEEP) from None


def _exact_int(text: str) -> int | orjson.Fragment:
    return int(text) if -(2**63) <= int(text) < 2**64 else orjson.Fragment(text)


def _exact_float(text: str) -> float | orjson.Fragment:
    if len(text) <= 15 and "e" not in text.lower():
        return float(text)
    with suppress(InvalidOperation):  # An exponent beyond even Decimal.
        if Decimal(repr(float(text))) == Decimal(text):
            return float(text)
    return orjson.Fragment(text)


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in filter(None, level)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, _CONTAINERS)
        ]
    return bool(level)
