"""What a database that is confined to some schemas must not name.

Privileges keep other tenants' rows away only until somebody grants too much, and they never hide names.
"""

import re
from collections.abc import Iterator, Sequence

from app.core.errors import Code, Failure
from app.postgres.guard.names import SYSTEM_SCHEMAS, Entry, Known
from app.postgres.guard.parser import Name, Statement
from app.postgres.guard.read_guard import refusal

# These look objects up by OID or name, whatever the role may read.
_SHOWS_DEFINITIONS = re.compile(
    r"pg_(?!sleep|column_size$|size_|input_|backend_pid$)\w+|_pg_\w+|\w+_description|has_\w+_privilege"
    r"|(to_)?reg(class|type|proc|procedure|namespace|role|oper|operator|config|dictionary|collation|typemod)(in|out)?"
    r"|format_type|oidvectortypes|row_security_active|acl\w+|makeaclitem|(record|array|enum|domain|\w*range)_in"
    r"|satisfies_hash_partition|\w+_validator|ts_(debug|parse|token_type)|get_current_ts_config|lo_get"
)
# Full-text search takes these as arguments and keeps them in columns, so only a cast to them is refused.
_TEXT_SEARCH_TYPES = frozenset({"regconfig", "regdictionary"})
# PostGIS's list of coordinate systems, and its views of the columns that the role may read.
_SHARED_RELATIONS = frozenset({"spatial_ref_sys", "geometry_columns", "geography_columns"})
_GATEWAY_SCHEMA = "gatepost"


def possible_types(statement: Statement) -> Iterator[Name]:
    """`t(x)` and `(x).t` are casts too, where there is no such function."""
    yield from statement.types
    yield from (name for name, _ in statement.calls)
    yield from (Name(None, name) for name in statement.row_fields | statement.value_fields)


def could_reach_outside(function: Entry, schemas: Sequence[str]) -> bool:
    if _names_objects(function):
        return True
    if function.schema in SYSTEM_SCHEMAS:
        return bool(_SHOWS_DEFINITIONS.fullmatch(function.function))
    # The schema that holds an extension is open to the role, and so is everything else in it.
    return "runs_as_owner" in function.flags and function.schema not in {*schemas, _GATEWAY_SCHEMA}


def check_relation(name: Name, entries: Sequence[Entry], schemas: Sequence[str]) -> None:
    if name.name in _SHARED_RELATIONS and any("packaged" in entry.flags for entry in entries):
        return
    if name.schema in SYSTEM_SCHEMAS or any(each.schema in SYSTEM_SCHEMAS for each in entries):
        raise _shows_names(name)
    # A bare name may be a WITH query's, so it is left to PostgreSQL unless PostgreSQL would let it through.
    reached = [name.schema] if name.schema else [each.schema for each in entries if "granted" in each.flags]
    if not set(reached) <= set(schemas):
        message = f"{name} is outside the schemas that this database is confined to."
        raise Failure(Code.SQL_ERROR, message, "describe_schema lists what you can read.", sqlstate="42501")
    if any(entry.schema in schemas and _names_objects(entry) for entry in entries):
        raise refusal(
            f"{name} has a column of a type such as regclass, which can show any object's name.",
            "An operator can allow it with `gatepost db allow-function`.",
        )


def check_types(statement: Statement, catalog: Known, schemas: Sequence[str]) -> None:
    for name in possible_types(statement):
        for entry in catalog["type", name.name]:
            is_row = "composite" in entry.flags
            if not entry.answers_to(name) or (is_row and name not in statement.types):
                continue
            if _names_objects(entry) or (entry.naming_types and not is_row):
                raise _shows_names(name)
            # A row type would show a table's columns, and an enum its labels. All tenants share those in public.
            is_shared = entry.schema == "public" and not is_row and "array_of_rows" not in entry.flags
            is_built_in = entry.schema == "pg_catalog" and not is_row
            if name in statement.types and not (
                entry.schema in schemas or is_shared or is_built_in or "packaged" in entry.flags
            ):
                raise _shows_names(name)
    if statement.has_computed_sequence:  # Given an OID, nextval's error says what has it.
        raise refusal("Here nextval takes only a sequence's name.", "Write it as nextval('name').")


def _names_objects(entry: Entry) -> bool:
    return not _TEXT_SEARCH_TYPES.issuperset(entry.naming_types)


def _shows_names(name: Name) -> Failure:
    return refusal(
        f"{name} could show objects outside the schemas that this database is confined to.",
        "Use describe_schema.",
    )
