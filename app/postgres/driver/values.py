"""Between JSON and PostgreSQL's text, losing nothing either way."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

import orjson

from app.core.codec import dumps
from app.core.errors import Code, Failure
from app.postgres.driver.wire import NULL, Column

Decoder = Callable[[str], Any]
ListForm = Literal["array", "array of json", "json"]

# Rows are read as Latin-1, one character for each byte. UTF-8 text holds neither 0x00 nor 0xff, and the length of a
# kept cell, being under 16 MiB, starts with 0x00. So once each NULL is a cell that holds 0xff, a split finds them all.
_CELL_START = re.compile("\0...", re.DOTALL)
_NULL = "\xff"
_NULL_MARK = re.compile(NULL)
_NULL_CELL = b"\0\0\0\1\xff"
_EXACT_DIGITS = 15


def _text(cell: str) -> str:
    return cell if cell.isascii() else cell.encode("latin-1").decode()


def _bigint(cell: str) -> int | str:
    number = int(cell)
    return number if -(2**53) < number < 2**53 else cell


def _float(cell: str) -> float | str:
    number = float(cell)
    return number if math.isfinite(number) else cell


_DECODERS: dict[int, Decoder] = {16: "t".__eq__, 20: _bigint, 21: int, 23: int, 700: _float, 701: _float}


def decoders_for(columns: Sequence[Column]) -> list[Decoder]:
    return [_DECODERS.get(column.type_oid, _text) for column in columns]


def decode_rows(decoders: Sequence[Decoder], rows: Sequence[bytes]) -> list[Sequence[Any]]:
    width = len(decoders)
    if not (width and rows):
        return [() for _ in rows]
    cells = _CELL_START.split(_NULL_MARK.sub(_NULL_CELL, b"".join(rows)).decode("latin-1"))[1:]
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


def _column(decode: Decoder, cells: list[str]) -> Sequence[Any]:
    """Where it can, a whole column is converted by one call."""
    whole = "\0".join(cells)
    if decode is int or (decode is _bigint and max(map(len, cells)) <= _EXACT_DIGITS):
        return list(orjson.loads("[" + whole.replace("\0", ",").replace(_NULL, "null") + "]"))
    if _NULL in whole:
        if decode is _text and whole.replace(_NULL, "").isascii():
            return [None if cell == _NULL else cell for cell in cells]
        return [None if cell == _NULL else decode(cell) for cell in cells]
    if decode is _text:
        return cells if whole.isascii() else _text(whole).split("\0")
    if decode is _float and "I" not in whole and "N" not in whole:
        decode = float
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
