"""PostgreSQL's own parser, and what one walk over its tree finds."""

import re
import sys
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

import pgparse

from app.core.codec import Json
from app.core.errors import Code, Failure, invalid

MAX_STATEMENT_BYTES = 65_536
# The tree arrives as JSON, and a chain of n operators or UNIONs is up to 3n levels deep.
_MAX_TREE_DEPTH = 6000
# PostgreSQL's lexer takes time in the square of a run of these, and no other call is served meanwhile.
_SYMBOLS = re.compile(r"[-+*/<>=~!@#%^&|`?]{64,}")
_MAX_SYMBOLS = 4000
_LEAVES = frozenset({"A_Const", "String", "A_Star"})
_OPERATOR_FIELDS = {"A_Expr": "name", "SubLink": "operName", "SortBy": "useOp"}


class Name(NamedTuple):
    schema: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


@dataclass(slots=True)
class Statement:
    sql: str
    """Without semicolons around it, and with every other character where it was."""
    kind: str
    tree: Json
    nodes: set[str] = field(default_factory=set)
    """Every node type and field name in the tree."""
    calls: set[tuple[Name, int | None]] = field(default_factory=set)
    """Each function with the number of its arguments, where the syntax settles that."""
    operators: set[Name] = field(default_factory=set)
    relations: set[Name] = field(default_factory=set)
    types: set[str] = field(default_factory=set)
    row_fields: set[str] = field(default_factory=set)
    """`f` in `alias.f`, which calls f(alias) if there is no such column."""
    value_fields: set[str] = field(default_factory=set)
    """`f` in `(value).f`, which calls f(value)."""
    parameters: set[int] = field(default_factory=set)

    identity: object = field(default_factory=object)
    """Shared by statements that differ only in their literals."""

    def with_text(self, sql: str) -> "Statement":
        """For text that differs only in its literals. `tree` is not updated."""
        return Statement(sql, *_ALL_BUT_TEXT(self))


_ALL_BUT_TEXT = attrgetter(*(each.name for each in fields(Statement)[1:]))


def parse(sql: str) -> Statement:
    encoded = sql.encode()
    if len(encoded) > MAX_STATEMENT_BYTES:
        raise Failure(
            Code.TOO_LARGE,
            f"The statement is longer than {MAX_STATEMENT_BYTES:,} bytes.",
            "Pass long values and lists in `params`.",
        )
    if "\0" in sql:
        raise invalid("The statement holds a NUL character.", "Remove it.")
    if sum(len(run) ** 2 for run in _SYMBOLS.findall(sql)) > _MAX_SYMBOLS**2:
        message = "The statement has thousands of operator characters in a row."
        raise Failure(Code.TOO_LARGE, message, "Pass such text in `params`.")
    trees = _parse_all(sql)
    if not trees:
        raise invalid("The statement is empty.", "Send one SQL statement.")
    if len(trees) > 1:
        raise Failure(Code.READ_ONLY, f"This is {len(trees)} statements.", "Send one statement in each call.")
    [tree] = trees
    [(kind, body)] = tree["stmt"].items()
    start = tree.get("stmt_location", 0)
    end = start + tree.get("stmt_len", len(encoded))
    statement = Statement(encoded[:start].decode().replace(";", " ") + encoded[start:end].decode(), kind, body)
    _walk(statement, tree["stmt"])
    return statement


def _parse_all(sql: str) -> list[Json]:
    usual_depth = sys.getrecursionlimit()
    sys.setrecursionlimit(_MAX_TREE_DEPTH)
    try:
        trees: list[Json] = pgparse.parse(sql)
    except pgparse.PGQueryError as error:
        hint = "Fix the statement at that position. The dialect is PostgreSQL."
        raise Failure(Code.SQL_ERROR, error.message[:500], hint, sqlstate="42601", position=error.position) from None
    except UnicodeDecodeError:
        raise invalid("An escape or name in the statement is not valid UTF-8.", "Fix it.") from None
    except RecursionError:
        raise Failure(
            Code.TOO_LARGE,
            "The statement is nested too deeply.",
            "Use IN, VALUES or an array for long chains.",
        ) from None
    finally:
        sys.setrecursionlimit(usual_depth)
    return trees


def _walk(found: Statement, root: Json) -> None:
    pending: list[Any] = [root]
    qualified: list[list[str]] = []
    value_aliases: set[str | None] = set()
    while pending:
        node = pending.pop()
        if type(node) is list:
            pending += node
            continue
        if type(node) is not dict:
            continue
        # The target of a write and the type of a cast are not wrapped in a named node.
        if "relname" in node:
            found.relations.add(Name(node.get("schemaname"), node["relname"]))
        elif "names" in node:
            found.types.add(_name(node["names"]).name)
        for key, child in node.items():
            if key in _LEAVES or type(child) is int:
                continue
            found.nodes.add(key)
            if key == "ColumnRef":
                if len(parts := _strings(child["fields"][-2:])) == 2:
                    qualified.append(parts)
                continue
            if key == "funcname":
                found.calls.add((_name(child), None if "agg_within_group" in node else len(node.get("args", ()))))
            elif key in _OPERATOR_FIELDS and _OPERATOR_FIELDS[key] in child:
                found.operators.add(_name(child[_OPERATOR_FIELDS[key]]))
            elif key == "A_Indirection":
                found.value_fields.update(_strings(child["indirection"]))
            elif key == "RangeFunction":
                value_aliases.add(child.get("alias", {}).get("aliasname"))
            elif key == "ParamRef":
                found.parameters.add(child.get("number", 0))
            pending.append(child)
    found.row_fields = {name for _, name in qualified}
    # A function in FROM can stand for a plain value. With no alias it goes by a name that PostgreSQL picks.
    found.value_fields |= {name for alias, name in qualified if alias in value_aliases or None in value_aliases}


def _strings(nodes: list[Json]) -> list[str]:
    return [node["String"].get("sval", "") for node in nodes if "String" in node]


def _name(nodes: list[Json]) -> Name:
    *qualifiers, name = _strings(nodes) or [""]
    return Name(qualifiers[-1] if qualifiers else None, name)
