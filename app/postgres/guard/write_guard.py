"""Which statements `execute` runs: one that changes data, or the structure of tables."""

from dataclasses import replace
from typing import Any

from app.postgres.driver.dialect import NEWEST, Dialect
from app.postgres.guard.parser import Statement, fields_in, is_on, option_values, parse
from app.postgres.guard.policy import Rules
from app.postgres.guard.read_guard import (
    DATA_CHANGES,
    OUTSIDE,
    STRUCTURE_CHANGES,
    check_explained,
    check_names,
    command_name,
    refusal,
)

VIEW_OPTIONS = """
select to_json(reloptions) from pg_class
where oid = to_regclass(format('%I.%I', coalesce($1, current_schema), $2::text)) and reloptions is not null
"""
_OBJECT_FIELDS = ("removeType", "renameType", "objtype")
_OBJECTS = frozenset(
    f"OBJECT_{name}" for name in ("TABLE", "COLUMN", "TABCONSTRAINT", "INDEX", "VIEW", "MATVIEW", "SEQUENCE", "TYPE")
)
# The forms of ALTER TABLE that are about who may see and do what, not about structure.
_SECURITY_WORDS = ("RowSecurity", "Owner", "Trig", "Rule")
# A new view may have these, since each only makes it stricter.
_VIEW_SECURITY = frozenset({"security_barrier", "security_invoker", "check_option"})


def check_write(sql: str, dialect: Dialect = NEWEST) -> Statement:
    statement = check_names(parse(sql, dialect))
    check_explained(statement)
    kind, tree = statement.kind, statement.tree
    if any(key in DATA_CHANGES for key, _ in fields_in(tree)):
        raise refusal(
            "A WITH clause that writes is refused, because its rows would be missing from the preview's count.",
            "Send each write as a statement of its own.",
        )
    if kind in {"SelectStmt", "ExplainStmt", "VariableShowStmt"}:
        raise refusal("This is not a write.", "Run reads with query. To make a table from one, use CREATE TABLE AS.")
    if kind not in DATA_CHANGES | STRUCTURE_CHANGES or "ExecuteStmt" in statement.nodes:
        raise refusal(
            f"{'EXECUTE' if 'ExecuteStmt' in statement.nodes else command_name(statement)} does not run here: "
            "execute takes INSERT, UPDATE, DELETE, MERGE and table DDL.",
            "Each call is one transaction already." if kind == "TransactionStmt" else OUTSIDE,
        )
    if any(name == "pg_settings" or schema == "pg_temp" for schema, name in statement.relations):
        raise refusal("Settings and temporary objects do not last beyond one call.", "Leave them out.")
    if kind in STRUCTURE_CHANGES:
        for key, value in fields_in(tree):
            _check_structure(kind, key, value)
    return statement


def check_view_replacement(statement: Statement, old_options: list[str]) -> None:
    """CREATE OR REPLACE VIEW resets every option that it does not repeat."""
    new = option_values(statement.tree.get("options", []))
    if statement.tree["withCheckOption"] != "NO_CHECK_OPTION":
        new["check_option"] = statement.tree["withCheckOption"].partition("_")[0].lower()
    old = dict(option.lower().split("=") for option in old_options)
    protections = {name: value for name, value in old.items() if is_on(value) or name == "check_option"}
    lost = [
        name
        for name, value in protections.items()
        if not (new.get(name) in {value, "cascaded"} if name == "check_option" else is_on(new.get(name, "")))
    ]
    if lost:
        repeated = ", ".join(f"{name} = {value}" for name, value in protections.items())
        raise refusal(
            f"Replacing the view like this would drop its {' and '.join(lost)}.",
            f"Write WITH ({repeated}) before AS.",
        )


def write_rules(rules: Rules) -> Rules:
    """The function policy of reads, except that a write may advance a sequence."""
    return replace(rules, allowed=rules.allowed | {"pg_catalog.nextval"})


def _check_structure(kind: str, key: str, value: Any) -> None:
    if key in _OBJECT_FIELDS and value not in _OBJECTS:
        raise refusal(f"A {value.removeprefix('OBJECT_').lower()} is not part of a table's structure.", OUTSIDE)
    if (key == "subtype" and any(word in value for word in _SECURITY_WORDS)) or (
        key == "defname" and value in _VIEW_SECURITY and kind != "ViewStmt"
    ):
        raise refusal("Owners, triggers, rules and security options cannot be changed here.", OUTSIDE)
    if (key, value) == ("behavior", "DROP_CASCADE"):
        raise refusal("CASCADE could drop policies and data that the preview does not show.", "Name each object.")
    if (key, value) == ("concurrent", True):
        raise refusal("CONCURRENTLY cannot run in a transaction, so it cannot be previewed.", "Leave it out.")
    if (key, value) == ("relpersistence", "t"):
        raise refusal("A temporary object would be gone by the next call.", "Create an ordinary one.")
