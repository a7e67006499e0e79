"""Which kinds of statement may run. `policy` then judges the names inside them."""

import re

from app.core.errors import Code, Failure
from app.postgres import identity
from app.postgres.driver.dialect import NEWEST, Dialect
from app.postgres.guard.parser import Statement, parse

DATA_CHANGES = frozenset({"InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt"})
STRUCTURE_CHANGES = frozenset(
    {
        *("CreateStmt", "CreateTableAsStmt", "AlterTableStmt", "IndexStmt", "ViewStmt", "RefreshMatViewStmt"),
        *("CreateSeqStmt", "AlterSeqStmt", "CreateEnumStmt", "AlterEnumStmt"),
        *("DropStmt", "RenameStmt", "CommentStmt", "TruncateStmt"),
    }
)
OUTSIDE = "Have an administrator run it outside the gateway."
_READS = frozenset({"SelectStmt", "VariableShowStmt"})
_USE_EXECUTE = "To change data or a table, use the execute tool if you have it."
_READ_HINTS = {
    **dict.fromkeys(DATA_CHANGES | STRUCTURE_CHANGES, _USE_EXECUTE),
    "VariableSetStmt": "Settings cannot be changed. Qualify names with their schema, and use AT TIME ZONE.",
    "TransactionStmt": "Each call already runs in its own transaction. Send just the SELECT.",
    "CopyStmt": "Use SELECT.",
    **dict.fromkeys(("PrepareStmt", "ExecuteStmt"), "Send the SELECT itself, with values for $1, $2... in `params`."),
    **dict.fromkeys(("DeclareCursorStmt", "FetchStmt"), "Page with ORDER BY and a WHERE on the last key that you saw."),
}
_COMMENT = re.compile(r"--.*|(?s:/\*.*?\*/)")
_COMMAND = re.compile(
    r"(CREATE|ALTER|DROP)(?: (?:OR|REPLACE|GLOBAL|LOCAL|TEMP|TEMPORARY|UNLOGGED|UNIQUE|RECURSIVE)\b)*"
    r"((?: (?:MATERIALIZED|FOREIGN|DATA|EVENT|DEFAULT|ACCESS|TEXT|SEARCH)\b)* \w+)|(\w+)"
)


def check_read(sql: str, dialect: Dialect = NEWEST) -> Statement:
    statement = check_names(parse(sql, dialect))
    check_explained(statement)
    if statement.kind not in {*_READS, "ExplainStmt"}:
        raise refusal(
            f"{command_name(statement)} is not a read. "
            "Only SELECT, VALUES, TABLE, SHOW and EXPLAIN of a read run here.",
            _READ_HINTS.get(statement.kind, OUTSIDE),
        )
    if changes := statement.nodes & DATA_CHANGES:
        raise refusal(f"The WITH clause holds {_verb(min(changes))}, which writes.", _USE_EXECUTE)
    if "intoClause" in statement.nodes:
        raise refusal("SELECT INTO creates a table.", "Remove INTO, or use a WITH clause.")
    if "lockingClause" in statement.nodes:
        raise refusal("FOR UPDATE and FOR SHARE lock rows.", "Remove the locking clause.")
    return statement


def check_names(statement: Statement) -> Statement:
    # Row-level security keeps the key from every role but one with BYPASSRLS.
    if any(name == identity.KEY_TABLE for _, name in statement.relations):
        raise refusal("That table holds the key that signs callers' identities.", "Use gatepost.actor().")
    return statement


def check_explained(statement: Statement) -> None:
    if statement.kind == "ExplainStmt" and (kind := next(iter(statement.tree["query"]))) not in _READS:
        explained = _verb(kind) if kind in DATA_CHANGES else "another kind of statement"
        raise refusal(
            f"Only a read can be explained, and this is EXPLAIN of {explained}.",
            "To see how its rows would be found, explain a SELECT with the same FROM and WHERE.",
        )


def command_name(statement: Statement) -> str:
    """As it was written, since one kind of node stands for several commands."""
    if statement.kind in DATA_CHANGES:
        return _verb(statement.kind)
    command = _COMMAND.search(" ".join(_COMMENT.sub(" ", statement.sql[:2000]).upper().split()))
    return "".join(command.groups("")) if command else "This"


def _verb(kind: str) -> str:
    return kind.removesuffix("Stmt").upper()


def refusal(message: str, hint: str) -> Failure:
    return Failure(Code.READ_ONLY, message, hint)
