"""Whether a statement's parameters can do what their author meant."""

from collections.abc import Sequence
from typing import Any

from app.core.errors import invalid
from app.core.text import counted
from app.tenantdb.parser import Statement, fields_in, is_on, option_values

_MAX_PARAMETERS = 65_535
_CLAUSES = {
    "sortClause": "ORDER BY",
    "orderClause": "ORDER BY",
    "agg_order": "ORDER BY",
    "groupClause": "GROUP BY",
    "partitionClause": "PARTITION BY",
    "distinctClause": "DISTINCT ON",
}


def check_parameters(statement: Statement, values: Sequence[Any]) -> None:
    if len(values) > _MAX_PARAMETERS:
        raise invalid(f"PostgreSQL takes at most {_MAX_PARAMETERS:,} parameters.", "Pass a list, as in = any($1).")
    if is_generic_plan(statement):
        if values:
            raise invalid("A generic plan is one for any values.", "Leave out `params`, or GENERIC_PLAN.")
    elif (needed := max(statement.parameters, default=0)) != len(values):
        raise invalid(
            f"The statement takes {counted(needed, 'parameter')}, and the call gave {len(values)}.",
            "Give `params` one value for each of $1, $2...",
        )
    check_keys_vary(statement)


def check_keys_vary(statement: Statement) -> None:
    """A parameter is a value and never a column's name, so PostgreSQL sorts and groups by it to no effect."""
    if not statement.parameters or statement.nodes.isdisjoint(_CLAUSES):
        return
    for clause, keys in fields_in(statement.tree):
        for key in keys if clause in _CLAUSES else ():
            if number := _only_parameter(key):
                words = _CLAUSES[clause]
                raise invalid(
                    f"{words} ${number} does nothing, because a parameter is a value and not a column's name.",
                    f"Choose the column with CASE, one for each column: {words.lower()} "
                    f"case when ${number} = 'price' then price end, case when ${number} = 'name' then name end.",
                )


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


def is_generic_plan(statement: Statement) -> bool:
    if statement.kind != "ExplainStmt":
        return False
    return is_on(option_values(statement.tree.get("options", [])).get("generic_plan", ""))
