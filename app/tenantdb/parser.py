"""A parsed statement, and what one walk over its tree finds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from app.core.codec import Json
from app.core.errors import Code, Failure, invalid
from app.tenantdb.dialect import NEWEST, Dialect
from app.tenantdb.grammar import parse_one

MAX_STATEMENT_BYTES = 65_536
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


@dataclass(slots=True, eq=False)
class Statement:
    sql: str
    """Without semicolons around it, and with every other character where it was."""
    kind: str
    tree: Json
    dialect: Dialect
    nodes: set[str] = field(default_factory=set)
    """Every node type and field name in the tree."""
    calls: set[tuple[Name, int | None]] = field(default_factory=set)
    """Each function with the number of its arguments, where the syntax settles that."""
    operators: set[Name] = field(default_factory=set)
    relations: set[Name] = field(default_factory=set)
    types: set[Name] = field(default_factory=set)
    row_fields: set[str] = field(default_factory=set)
    """`f` in `alias.f`, which calls f(alias) if there is no such column."""
    value_fields: set[str] = field(default_factory=set)
    """`f` in `(value).f`, which calls f(value)."""
    parameters: set[int] = field(default_factory=set)


def parse(sql: str, dialect: Dialect = NEWEST) -> Statement:
    if len(sql.encode()) > MAX_STATEMENT_BYTES:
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
    text, tree = parse_one(sql, dialect)
    [(kind, body)] = tree.items()
    statement = Statement(text, kind, body, dialect)
    _walk(statement, tree)
    return statement


def fields_in(tree: Any) -> Iterator[tuple[str, Any]]:
    """Every node type and field name in a tree, with its value."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield from node.items()
            pending += node.values()
        elif isinstance(node, list):
            pending += node


def option_values(options: list[Json]) -> dict[str, str]:
    """Options such as EXPLAIN's and a view's, in small letters. One with no value is on."""
    values = {}
    for option in options:
        [argument] = option["DefElem"].get("arg", {"": {"sval": "true"}}).values()
        written = _strings(argument["names"])[-1] if "names" in argument else next(iter(argument.values()), 0)
        values[option["DefElem"]["defname"]] = str(written).lower()
    return values


def is_on(value: str) -> bool:
    return value.startswith(("t", "y", "on", "1"))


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
            found.types.add(_name(node["names"]))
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
