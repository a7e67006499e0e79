"""Between JSON and PostgreSQL's text, losing nothing either way."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

from app.core.codec import dumps
from app.core.errors import Code, Failure
from app.tenantdb.wire import NULL, Column

ListForm = Literal["array", "array of json", "json"]

# UTF-8 text holds neither 0x00 nor 0xff, and the length of a kept cell, being under 16 MiB, starts with 0x00.
# So once each NULL is rewritten as a cell that holds 0xff, one split finds every cell.
_CELL_START = re.compile(rb"\0...", re.DOTALL)
_NULL = b"\xff"
_NULL_CELL = b"\0\0\0\1" + _NULL


def _bigint(text: bytes) -> int | str:
    number = int(text)
    return number if -(2**53) < number < 2**53 else text.decode()


def _float(text: bytes) -> float | str:
    number = float(text)
    return number if math.isfinite(number) else text.decode()


_DECODERS: dict[int, Callable[[bytes], Any]] = {
    16: b"t".__eq__,
    20: _bigint,
    21: int,
    23: int,
    700: _float,
    701: _float,
}


def decode_rows(columns: Sequence[Column], rows: Sequence[bytes]) -> list[Sequence[Any]]:
    width = len(columns)
    if not width:
        return [() for _ in rows]
    cells = _CELL_START.split(b"".join(rows).replace(NULL, _NULL_CELL))[1:]
    decoders = [_DECODERS.get(column.type_oid, bytes.decode) for column in columns]
    try:
        if len(cells) != width * len(rows):
            raise UnicodeError
        if len(rows) == 1:
            return [[None if cell == _NULL else decode(cell) for decode, cell in zip(decoders, cells, strict=True)]]
        return list(zip(*[_column(decode, cells[at::width]) for at, decode in enumerate(decoders)], strict=True))
    except UnicodeError:
        raise Failure(
            Code.SQL_ERROR,
            "The result is not UTF-8 text.",
            "Do not call a function that changes client_encoding.",
        ) from None


def _column(decode: Callable[[bytes], Any], cells: list[bytes]) -> list[Any]:
    if _NULL in cells:
        return [None if cell == _NULL else decode(cell) for cell in cells]
    return list(map(decode, cells))


def encode_parameter(value: Any, list_form: ListForm = "array") -> str | None:
    """A string is taken as PostgreSQL's text."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list) and list_form != "json":
        return _array(value, is_nested=list_form == "array")
    if isinstance(value, float) and value.is_integer() and 0 < abs(value) < 2**53:
        return str(int(value))  # JSON does not tell 5.0 from 5, and an integer parameter does.
    return dumps(value)


def _array(items: list[Any], *, is_nested: bool) -> str:
    def element(item: Any) -> str:
        if isinstance(item, list) and is_nested:
            return _array(item, is_nested=True)
        text = dumps(item) if isinstance(item, list) else encode_parameter(item)
        return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(element, items)) + "}"
