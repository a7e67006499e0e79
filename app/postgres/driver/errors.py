"""PostgreSQL's failures, as an agent should hear them."""

import math
import re

from app.core.errors import Code, Failure
from app.postgres.driver.wire import Reply, ServerError

NOT_AUTHORIZED = "28"
_NARROW_IT = "Filter on an indexed column, or aggregate less. EXPLAIN shows the plan."
_BAD_PARAMETER = re.compile(r'portal (?:"\w+" )?parameter (\$\d+)')
_CANCELLED, _ENDED_BY_OPERATOR, _POOLER = "57014", "57P01", "08P01"
_ASK_FIRST = "Ask the person before you run it again."
_GIVE_PARAMS = "Give `params` one value for each of $1, $2..."
_NOT_UTF8 = (
    "A stored value is not valid text in the database's encoding. Leave that column out, or read it as "
    "encode(convert_to(column, 'SQL_ASCII'), 'escape')."
)
# By SQLSTATE, or by its class.
_HINTS = {
    "08P01": _GIVE_PARAMS,
    "40": "Nothing is wrong with the statement: it met a concurrent change, or a standby's replay. Try again.",
    "42501": "The database role lacks a privilege, or a policy forbids this. describe_schema lists what you can read.",
    "42P02": _GIVE_PARAMS,
    "42P18": "Cast the parameter, as in $1::text.",
    "53": "The database server ran short of memory, disk or connections. Ask for less, or try again later.",
    "55P03": "Another session holds a lock that this needs. Try again shortly.",
    "57014": f"An administrator or the server cancelled it before the gateway's time limit. {_ASK_FIRST}",
    "58": "The database server has a fault of its own. Tell its administrator.",
    "XX": "The database server has a fault of its own, unless the message names a bad value.",
}
_LOST_HINTS = {
    _ENDED_BY_OPERATOR: f"An administrator ended it, or the server is shutting down. {_ASK_FIRST}",
    _POOLER: "A pooler says this when it has no working server connection to spare. Try again shortly.",
}


class ConnectionLost(Failure):
    def __init__(self, error: ServerError | None = None, *, was_idle: bool = False, reason: str = "") -> None:
        sqlstate = error.sqlstate if error else ""
        # A pooler that gives up on finding a server has answered, and would only do so again.
        self.was_idle = was_idle and sqlstate != _POOLER
        """It had died in the pool, so nothing that was sent on it has started."""
        reason = f": {error.message}" if error else reason and f". {reason}"
        hint = _LOST_HINTS.get(sqlstate, "Try again shortly.")
        super().__init__(Code.DATABASE_UNAVAILABLE, f"The connection to the database was lost{reason}.", hint)


def may_be_wrong_password(failure: Failure) -> bool:
    """For a failed login. A pooler has one code for all of its refusals."""
    return str(failure.details.get("sqlstate")).startswith((NOT_AUTHORIZED, _POOLER))


def no_answer() -> Failure:
    """PostgreSQL's own time limit comes first, so this is silence and not its verdict."""
    return Failure(
        Code.TIMEOUT,
        "The database did not answer within the time limit, and the call was given up.",
        "The server, its pooler or the network may be stalled: try again. If only this statement fails, ask for less.",
    )


def statement_failed(reply: Reply, *, offset: int = 0, time_limit: float = math.inf) -> Failure:
    """`offset` is how many characters the gateway put in front of the caller's SQL."""
    error = reply.error
    assert error
    # The message would tell a timeout from a cancellation, but only in English.
    if error.sqlstate == _CANCELLED and reply.seconds + 0.002 >= time_limit:
        return Failure(Code.TIMEOUT, "The statement ran past the time limit and was stopped.", _NARROW_IT)
    details = {
        "sqlstate": error.sqlstate,
        "position": error.position and max(1, error.position - offset),
        **({"detail": error.detail} if error.detail else {}),
    }
    if error.sqlstate == "25006":
        hint = "A function or view in this statement writes, or the server is a standby or was made read-only."
        return Failure(Code.READ_ONLY, error.message, hint, **details)
    return Failure(Code.SQL_ERROR, error.message, error.hint or _hint(error), **details)


def _hint(error: ServerError) -> str:
    if error.sqlstate.startswith("22") and (parameter := _BAD_PARAMETER.search(error.context)):
        return (
            f"The value of {parameter[1]} does not fit its type. A string is read as PostgreSQL's text for that type "
            f"(JSON text, for JSON). To match a list, write = any({parameter[1]})."
        )
    if error.sqlstate in {"22021", "22P05"} and '"UTF8"' in error.message:
        return _NOT_UTF8
    return _HINTS.get(error.sqlstate) or _HINTS.get(error.sqlstate[:2], "Fix the statement and try again.")
