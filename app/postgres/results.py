"""The one shape that every SQL result takes, cut to fit the caller's limits."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import orjson

from app.aio.budget import offload, offload_if
from app.core.codec import Json
from app.core.errors import Code, Failure

_FEWER_ROWS = "Filter or aggregate, or page with ORDER BY and a WHERE on the last key."
_MORE_ROWS_HINT = f"There are more rows. {_FEWER_ROWS} max_rows can go up to the limit that whoami shows."
_TOO_BIG_HINT = f"The result was cut to fit the size limit. Select fewer columns. {_FEWER_ROWS}"
_CUT_CELL_HINT = "Cells that end in …[cut from N bytes] are incomplete. Read them in pieces with substr()."


@dataclass(slots=True)
class Table:
    columns: Sequence[Json]
    rows: list[Sequence[Any]]
    has_more: bool = False
    full_sizes: dict[int, int] = field(default_factory=dict)
    """By column, the true size of cells that are already cut. Only the first row has any."""
    extra: Json = field(default_factory=dict)
    is_large: bool = False

    async def render(self, max_rows: int, max_bytes: int) -> str:
        """Compact JSON of at most `max_bytes`. Drops from `rows` whatever it leaves out."""
        hint = None
        if self.has_more or len(self.rows) > max_rows:
            hint = _MORE_ROWS_HINT if len(self.rows) >= max_rows else _TOO_BIG_HINT
            del self.rows[max_rows:]
        text = await offload_if(self.is_large, self._dump, self.rows, hint)
        if len(text) > max_bytes or self.full_sizes:
            text = await offload(self._shrink, max_bytes)
        return text.decode()

    def _dump(self, rows: Sequence[Sequence[Any]], hint: str | None) -> bytes:
        result = {
            "columns": self.columns,
            "rows": rows,
            "row_count": len(rows),
            "truncated": hint is not None,
        }
        return orjson.dumps(result | ({"hint": hint} if hint else {}) | self.extra)

    def _shrink(self, max_bytes: int) -> bytes:
        room = max_bytes - len(self._dump([], _TOO_BIG_HINT)) - len(str(len(self.rows)))
        fitting = bisect_right(list(accumulate(len(orjson.dumps(row)) + 1 for row in self.rows)), room)
        if fitting and not self.full_sizes:
            del self.rows[fitting:]
            return self._dump(self.rows, _TOO_BIG_HINT)

        # Not even one row fits, so its longest cells give way.
        del self.rows[1:]
        hint = f"{_CUT_CELL_HINT} Any later rows are left out."
        widths = range(max_bytes)
        width = bisect_right(widths, max_bytes, key=lambda width: len(self._dump(self._cut(width), hint))) - 1
        if width < 0:
            raise Failure(Code.TOO_LARGE, "The result has too many columns for the size limit.", "Select fewer.")
        self.rows = self._cut(width)
        return self._dump(self.rows, hint)

    def _cut(self, width: int) -> list[Sequence[Any]]:
        def cut(column: int, cell: Any) -> Any:
            if not isinstance(cell, str):
                return cell
            marked = f"{cell[:width]}…[cut from {self.full_sizes.get(column) or len(cell.encode())} bytes]"
            return marked if column in self.full_sizes or len(marked) < len(cell) else cell

        return [[cut(column, cell) for column, cell in enumerate(row)] for row in self.rows]
