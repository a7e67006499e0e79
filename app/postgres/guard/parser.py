"""A parsed statement, and what one walk over its tree finds."""

import re
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from app.core.codec import Json
from app.core.errors import Code, Failure, invalid
from app.postgres.driver.dialect import NEWEST, Dialect
from app.postgres.guard.grammar import parse_one

MAX_STATEMENT_BYTES = 65_536
# PostgreSQL's lexer takes time in the square of a run of these, and no other call is served meanwhile.
_SYMBOLS = re.compile(r"[-+*/<>=~!@#%^&|`?]{64,}")
_MAX_SYMBOLS = 4000
MAX_NAMES = 5000
_KEPT_WHOLE = frozenset({"limitOption", "options", "replace", "view", "withCheckOption"})
_KEY_CLAUSES = frozenset({"sortClause", "orderClause", "agg_order", "groupClause", "partitionClause", "distinctClause"})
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
    defined: set[str] = field(default_factory=set)
    """The WITH queries and the relation that it makes."""
    constant_key: tuple[str, int] | None = None
    """A clause that sorts or groups by nothing but a parameter, and that parameter's number."""
    has_computed_sequence: bool = False
    """It gives nextval something other than a name."""

    def trimmed(self) -> "Statement":
        """A tree is hundreds of times the size of its text, and running a statement needs only the top of it."""
        top: Json = {key: value if key in _KEPT_WHOLE else {} for key, value in self.tree.items()}
        if "A_Const" in self.tree.get("limitCount", ()):
            top["limitCount"] = self.tree["limitCount"]
        self.tree = top
        return self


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
    _add_objects(statement)
    named: list[Sized] = [
        statement.calls,
        statement.operators,
        statement.relations,
        statement.types,
        statement.row_fields,
    ]
    if sum(map(len, named)) + len(statement.value_fields) > MAX_NAMES:
        raise Failure(Code.TOO_LARGE, f"The statement names more than {MAX_NAMES:,} different things.", "Split it.")
    if statement.parameters and not statement.nodes.isdisjoint(_KEY_CLAUSES):
        statement.constant_key = _constant_key(tree)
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
                found.has_computed_sequence |= _name(child).name == "nextval" and not _is_name(node.get("args"))
            elif key in _OPERATOR_FIELDS and _OPERATOR_FIELDS[key] in child:
                found.operators.add(_name(child[_OPERATOR_FIELDS[key]]))
            elif key == "A_Indirection":
                found.value_fields.update(_strings(child["indirection"]))
            elif key == "RangeFunction":
                value_aliases.add(child.get("alias", {}).get("aliasname"))
            elif key == "CommonTableExpr":
                found.defined.add(child["ctename"])
            elif key == "ParamRef":
                found.parameters.add(child.get("number", 0))
            pending.append(child)
    found.row_fields = {name for _, name in qualified}
    # A function in FROM can stand for a plain value. With no alias it goes by a name that PostgreSQL picks.
    found.value_fields |= {name for alias, name in qualified if alias in value_aliases or None in value_aliases}


def _add_objects(statement: Statement) -> None:
    """What DDL makes, and what DROP and COMMENT name in a form of their own."""
    match statement.kind, statement.tree:
        case (
            ("CreateStmt", {"relation": made})
            | ("CreateSeqStmt", {"sequence": made})
            | ("ViewStmt", {"view": made})
            | ("CreateTableAsStmt", {"into": {"rel": made}})
        ):
            statement.defined.add(made["relname"])
        case "DropStmt", {"objects": objects}:
            statement.relations.update(_name(each["List"]["items"]) for each in objects if "List" in each)
        case "CommentStmt", {"object": {"List": {"items": parts}}, "objtype": kind}:
            is_part = kind in {"OBJECT_COLUMN", "OBJECT_TABCONSTRAINT"}
            statement.relations.add(_name(parts[:-1] if is_part else parts))


def _constant_key(tree: Json) -> tuple[str, int] | None:
    keys = ((clause, key) for clause, keys in fields_in(tree) if clause in _KEY_CLAUSES for key in keys)
    return next(((clause, number) for clause, key in keys if (number := _only_parameter(key))), None)


def _only_parameter(key: Any) -> int | None:
    """The number of a parameter in `key`, if nothing else in it can differ between rows."""
    number = None
    for name, node in fields_in(key):
        if name in {"ColumnRef", "SubLink"} or (name == "FuncCall" and _may_vary(node)):
            return None
        if name == "ParamRef":
            number = node.get("number")
    return number


def _may_vary(call: Any) -> bool:
    """As count(1), rank() over (...) and random($1, $2) do."""
    if "over" in call or "agg_order" in call or all("A_Const" in argument for argument in call.get("args", ())):
        return True
    return bool(call["funcname"][-1]["String"]["sval"].startswith("random"))


def _is_name(arguments: object) -> bool:
    match arguments:
        case [{"A_Const": {"sval": {"sval": str(text)}}}]:
            return not text.isdigit()
    return False


def _strings(nodes: list[Json]) -> list[str]:
    return [node["String"].get("sval", "") for node in nodes if "String" in node]


def _name(nodes: list[Json]) -> Name:
    *qualifiers, name = _strings(nodes) or [""]
    return Name(qualifiers[-1] if qualifiers else None, name)
