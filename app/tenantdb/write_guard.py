"""Which statements `execute` runs: one that changes data, or the structure of tables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from app.tenantdb.guard import DATA_CHANGES, check_names, kind_name, refusal
from app.tenantdb.parser import Statement, parse
from app.tenantdb.policy import Rules

_STRUCTURE_CHANGES = frozenset(
    {
        *("CreateStmt", "CreateTableAsStmt", "AlterTableStmt", "IndexStmt", "ViewStmt", "RefreshMatViewStmt"),
        *("CreateSeqStmt", "AlterSeqStmt", "CreateEnumStmt", "AlterEnumStmt"),
        *("DropStmt", "RenameStmt", "CommentStmt", "TruncateStmt"),
    }
)
_OBJECT_FIELDS = ("removeType", "renameType", "objtype")
_OBJECTS = frozenset(
    f"OBJECT_{name}" for name in ("TABLE", "COLUMN", "TABCONSTRAINT", "INDEX", "VIEW", "MATVIEW", "SEQUENCE", "TYPE")
)
# The forms of ALTER TABLE that are about who may see and do what, not about structure.
_SECURITY_WORDS = ("RowSecurity", "Owner", "Trig", "Rule")
# A new view may have these, since each only makes it stricter.
_VIEW_SECURITY = frozenset({"security_barrier", "security_invoker", "check_option"})
_OUTSIDE = "Have an administrator run it outside the gateway."


def check_write(sql: str) -> Statement:
    statement = check_names(parse(sql))
    kind, tree = statement.kind, statement.tree
    if any(key in DATA_CHANGES for key, _ in _fields(tree)):
        raise refusal(
            "A WITH clause that writes is refused, because its rows would be missing from the preview's count.",
            "Send each write as a statement of its own.",
        )
    if kind in {"SelectStmt", "ExplainStmt", "VariableShowStmt"}:
        raise refusal("This is not a write.", "Run reads with query. To make a table from one, use CREATE TABLE AS.")
    if kind not in DATA_CHANGES | _STRUCTURE_CHANGES or "ExecuteStmt" in statement.nodes:
        raise refusal(f"{kind_name(kind)} changes neither data nor the structure of a table.", _OUTSIDE)
    if any(name == "pg_settings" or schema == "pg_temp" for schema, name in statement.relations):
        raise refusal("Settings and temporary objects do not last beyond one call.", "Leave them out.")
    if kind in _STRUCTURE_CHANGES:
        for key, value in _fields(tree):
            _check_structure(kind, key, value)
    return statement


def write_rules(rules: Rules) -> Rules:
    """The function policy of reads, except that a write may advance a sequence."""
    return replace(rules, allowed=rules.allowed | {"pg_catalog.nextval"})


def _check_structure(kind: str, key: str, value: Any) -> None:
    if key in _OBJECT_FIELDS and value not in _OBJECTS:
        raise refusal(f"A {value.removeprefix('OBJECT_').lower()} is not part of a table's structure.", _OUTSIDE)
    if (key == "subtype" and any(word in value for word in _SECURITY_WORDS)) or (
        key == "defname" and value in _VIEW_SECURITY and kind != "ViewStmt"
    ):
        raise refusal("Owners, triggers, rules and security options cannot be changed here.", _OUTSIDE)
    if (key, value) == ("behavior", "DROP_CASCADE"):
        raise refusal("CASCADE could drop policies and data that the preview does not show.", "Name each object.")
    if (key, value) == ("concurrent", True):
        raise refusal("CONCURRENTLY cannot run in a transaction, so it cannot be previewed.", "Leave it out.")
    if (key, value) == ("relpersistence", "t"):
        raise refusal("A temporary object would be gone by the next call.", "Create an ordinary one.")


def _fields(tree: Any) -> Iterator[tuple[str, Any]]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield from node.items()
            pending += node.values()
        elif isinstance(node, list):
            pending += node
