"""Which kinds of statement may run. `policy` then judges the names inside them."""

import re

from app.core.errors import Code, Failure
from app.tenantdb import identity
from app.tenantdb.parser import Statement, parse

DATA_CHANGES = frozenset({"InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt"})
_READS = frozenset({"SelectStmt", "VariableShowStmt"})
_USE_EXECUTE = "To change data, use the execute tool if you have it."
_READ_HINTS = {
    "VariableSetStmt": "Settings cannot be changed. Qualify names with their schema, and use AT TIME ZONE.",
    "TransactionStmt": "Each call already runs in its own transaction. Send just the SELECT.",
    "CopyStmt": "Use SELECT.",
    "PrepareStmt": "Send the SELECT itself, with values for $1, $2... in `params`.",
    "DeclareCursorStmt": "Page with ORDER BY and a WHERE on the last key that you saw.",
}
_KIND_NAMES = {
    "VariableSetStmt": "SET",
    "TransactionStmt": "Transaction control",
    "CreateStmt": "CREATE TABLE",
    "IndexStmt": "CREATE INDEX",
    "ViewStmt": "CREATE VIEW",
}


def check_read(sql: str) -> Statement:
    statement = check_names(parse(sql))
    kind = next(iter(statement.tree["query"])) if statement.kind == "ExplainStmt" else statement.kind
    if kind not in _READS:
        raise refusal(
            f"{kind_name(kind)} is not a read. Only SELECT, VALUES, TABLE, SHOW and EXPLAIN of a read run here.",
            _READ_HINTS.get(kind, _USE_EXECUTE),
        )
    if changes := statement.nodes & DATA_CHANGES:
        raise refusal(f"The WITH clause holds {kind_name(min(changes))}, which writes.", _USE_EXECUTE)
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


def kind_name(kind: str) -> str:
    return _KIND_NAMES.get(kind) or " ".join(re.findall("[A-Z]+[a-z]*", kind.removesuffix("Stmt"))).upper()


def refusal(message: str, hint: str) -> Failure:
    return Failure(Code.READ_ONLY, message, hint)
