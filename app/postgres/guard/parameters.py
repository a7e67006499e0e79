"""Whether a statement's parameters can do what their author meant."""

from collections.abc import Sequence
from typing import Any

from app.core.errors import invalid
from app.core.text import counted
from app.postgres.guard.parser import Statement, is_on, option_values

_MAX_PARAMETERS = 65_535
_CLAUSES = {"groupClause": "GROUP BY", "partitionClause": "PARTITION BY", "distinctClause": "DISTINCT ON"}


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
    if statement.constant_key:
        clause, number = statement.constant_key
        words = _CLAUSES.get(clause, "ORDER BY")
        raise invalid(
            f"{words} ${number} does nothing, because a parameter is a value and not a column's name.",
            f"Choose the column with CASE, one for each column: {words.lower()} "
            f"case when ${number} = 'price' then price end, case when ${number} = 'name' then name end.",
        )


def is_generic_plan(statement: Statement) -> bool:
    if statement.kind != "ExplainStmt":
        return False
    return is_on(option_values(statement.tree.get("options", [])).get("generic_plan", ""))
