"""PostgreSQL's failures, as an agent should hear them."""

import re

from app.core.errors import Code, Failure
from app.tenantdb.wire import ServerError

_NARROW_IT = "Filter on an indexed column, or aggregate less. EXPLAIN shows the plan."
_BAD_PARAMETER = re.compile(r"portal parameter (\$\d+)")
_HINTS = {
    "08P01": "Give `params` one value for each of $1, $2...",
    "42501": "The database role lacks a privilege, or a policy forbids this. describe_schema lists what you can read.",
    "42P02": "Give `params` one value for each of $1, $2...",
    "42P18": "Cast the parameter, as in $1::text.",
    "55P03": "Another session holds a lock that this needs. Try again shortly.",
}


class ConnectionLost(Failure):
    def __init__(self, reason: str = "") -> None:
        message = f"The connection to the database was lost{reason and ': '}{reason}."
        super().__init__(Code.DATABASE_UNAVAILABLE, message, "Try again shortly.")


def deadline_passed() -> Failure:
    return Failure(Code.TIMEOUT, "The statement ran past the time limit and was stopped.", _NARROW_IT)


def statement_failed(error: ServerError, offset: int = 0) -> Failure:
    """`offset` is how many characters the gateway put in front of the caller's SQL."""
    if error.sqlstate == "57014":
        return deadline_passed()
    details = {
        "sqlstate": error.sqlstate,
        "position": error.position and max(1, error.position - offset),
        **({"detail": error.detail} if error.detail else {}),
    }
    if error.sqlstate == "25006":
        return Failure(Code.READ_ONLY, error.message, "A function or view in this statement writes.", **details)
    return Failure(Code.SQL_ERROR, error.message, error.hint or _hint(error), **details)


def _hint(error: ServerError) -> str:
    if error.sqlstate.startswith("22") and (parameter := _BAD_PARAMETER.search(error.context)):
        return (
            f"The value of {parameter[1]} does not fit its type. A string is read as PostgreSQL's text for that type "
            f"(JSON text, for JSON). To match a list, write = any({parameter[1]})."
        )
    return _HINTS.get(error.sqlstate, "Fix the statement and try again.")
