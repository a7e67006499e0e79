"""Reads that differ only in their literals name the same things, so the parser needs to see only one of them."""

import re
from dataclasses import replace

from app.tenantdb.guard import check_read
from app.tenantdb.parser import Statement

_MAX_CHARS = 2000
_MAX_SHAPES = 50
# With none of these, every quote opens or closes a string and nothing else can hide a token from us.
_HARD_TO_LEX = re.compile(r"""["\\;\0]|--|/\*|\$(?![0-9])""")
_STRING = re.compile("'[^']*'")
# A whole integer token, except a LIMIT, whose value the row cap looks at.
_INTEGER = re.compile(r"(?<=[ \n(,=<>])(?<!limit )(?<!LIMIT )[0-9]{1,9}(?=[ \n),]|\Z)")
_PLAIN_LIMIT = re.compile(rb"(?<=limit |LIMIT )[0-9]")


class Shapes:
    def __init__(self) -> None:
        self._checked: dict[str, Statement] = {}

    def check_read(self, sql: str) -> Statement:
        bare = sql.rstrip(" \n;")
        if len(sql) > _MAX_CHARS or _HARD_TO_LEX.search(bare):
            return check_read(sql)
        shape = _INTEGER.sub("0", _STRING.sub("''", bare))
        if like := self._checked.get(shape):
            return like.with_text(bare)
        statement = check_read(sql)
        if _shape_hides_limit(statement):
            return statement
        if len(self._checked) >= _MAX_SHAPES:
            del self._checked[next(iter(self._checked))]
        # A tree is large, and running a read needs only its LIMIT.
        limit = {key: value for key, value in statement.tree.items() if key.startswith("limit")}
        self._checked[shape] = replace(statement, tree=limit)
        return statement


def _shape_hides_limit(statement: Statement) -> bool:
    """As with FETCH FIRST 5 or LIMIT (5), whose number `_INTEGER` takes for any other."""
    constant = statement.tree.get("limitCount", {}).get("A_Const", {})
    return "ival" in constant and not _PLAIN_LIMIT.match(statement.sql.encode(), constant.get("location", 0))
