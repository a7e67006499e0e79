"""Which functions and relations a statement may name, judged from the tenant's own catalog."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from app.tenantdb.guard import refusal
from app.tenantdb.parser import Name, Statement

Kind = Literal["function", "operator", "relation"]
Key = tuple[Kind, str]

# Volatile, but they change nothing that lasts. A tenant's own function of the same name gets no pass.
_HARMLESS = re.compile(
    r"random(_normal)?|array_(sample|shuffle)|clock_timestamp|timeofday|pg_sleep(_for|_until)?"
    r"|gen_random_(uuid|bytes)|gen_salt|uuidv[47]|uuid_generate_v(1|1mc|4)|current_query"
    r"|pg_(relation|total_relation|table|indexes|database|tablespace)_size|pg_partition_(tree|ancestors)"
    r"|pg_is_in_recovery|pg_is_wal_replay_paused|pg_current_wal(_insert|_flush)?_lsn|pg_last_\w+"
    r"|pg_(blocking|safe_snapshot_blocking)_pids|pg_lock_status|pg_sequence_last_value|pg_jit_available"
    r"|pg_stat_get_xact_\w+|pg_xact_(status|commit_timestamp)|pg_collation_actual_version|pgp_(sym|pub)_encrypt\w*"
)
_RUNS_SQL_TEXT = re.compile(
    r"crosstab\d?|connectby|xpath_table|ts_stat|(query|cursor|table|schema|database)_to_xml(schema|_and_xmlschema)?"
)
_SHOWS_OTHERS_SQL = re.compile(
    r"pg_stat_get_(backend_)?activity|pg_stat_activity|pg_stat_(statements|monitor)|pg_prepared_statements?|pg_cursors?"
)
# These look objects up by OID or name, whatever the role may read.
_SHOWS_DEFINITIONS = re.compile(
    r"pg_(?!sleep|typeof$|column_size$|size_|input_|backend_pid$)\w+|_pg_\w+|\w+_description|has_\w+_privilege"
    r"|(to_)?reg(class|type|proc|procedure|namespace|role|oper|operator|config|dictionary|collation|typemod)"
    r"(in|out)?|format_type|oidvectortypes|row_security_active|acl\w+|makeaclitem|(record|array|enum|domain)_in"
)
_SYSTEM_SCHEMAS = frozenset({"pg_catalog", "information_schema", "pg_toast"})

UNGUARDED_RLS = """
    c.relrowsecurity and row_security_active(c.oid) and not exists (
        select from pg_policy p
        where p.polrelid = c.oid and p.polpermissive and p.polcmd in ('r', '*')
          and exists (select from unnest(p.polroles) r where r = 0 or pg_has_role(r, 'usage')))
"""
"""Whether row-level security hides every row of the pg_class row `c` from this role."""

LOOK_UP = f"""
select json_build_array(kind, name, nspname, is_visible, function_name, flags) from (
    select named.kind, named.name, named.namespace, named.is_visible, p.proname as function_name,
           array_remove(array[
               case when p.provolatile = 'v' or exists (
                   select from pg_aggregate a join pg_proc step on step.oid in (a.aggtransfn, a.aggfinalfn)
                   where a.aggfnoid = p.oid and step.provolatile = 'v') then 'volatile' end,
               case when p.pronamespace = 'pg_catalog'::regnamespace or l.lanname = 'c' then 'compiled' end,
               case when unary.oid is not null then 'takes_value' end,
               case when unary.typtype in ('c', 'p', 'd') then 'takes_row' end], null) as flags
    from (select 'function' as kind, proname as name, pronamespace as namespace, true as is_visible, oid
          from pg_proc where proname = any($1::name[])
          union all
          select 'operator', oprname, oprnamespace, true, oprcode from pg_operator
          where oprname = any($2::name[]) and oid >= 16384) named
    join pg_proc p on p.oid = named.oid
    join pg_language l on l.oid = p.prolang
    left join pg_type unary on unary.oid = p.proargtypes[0] and p.pronargs - p.pronargdefaults <= 1
                           and unary.typname <> 'internal'
    union all
    select 'relation', relname, relnamespace, pg_table_is_visible(c.oid), null, array_remove(array[
        case when not has_table_privilege('public', c.oid, 'select') then 'private' end,
        case when {UNGUARDED_RLS} then 'all_rows_hidden' end], null)
    from pg_class c where relname = any($3::name[])
) found join pg_namespace n on n.oid = namespace
"""


class Entry(NamedTuple):
    """One catalog object that has a given name."""

    schema: str
    is_visible: bool
    function: str
    flags: Sequence[str]


@dataclass(frozen=True, slots=True)
class Rules:
    allowed: frozenset[str]
    """Functions and views that an operator or a pack vouches for, as `name` or `schema.name`."""
    is_confined: bool


@dataclass(slots=True)
class Verdict:
    emptied_tables: list[str] = field(default_factory=list)
    may_leave_state: bool = False
    """It calls a volatile function that is only allowed by name."""


def names_in(statement: Statement) -> Iterator[Key]:
    yield from (("function", name) for _, name in statement.functions)
    yield from (("function", name) for name in statement.row_fields | statement.value_fields)
    yield from (("operator", name) for _, name in statement.operators)
    yield from (("relation", name) for _, name in statement.relations)


def judge(statement: Statement, catalog: Mapping[Key, Sequence[Entry]], rules: Rules) -> Verdict:
    verdict = Verdict()
    for written, entry in _possible_calls(statement, catalog):
        if not rules.allowed.isdisjoint((entry.function, f"{entry.schema}.{entry.function}")):
            verdict.may_leave_state |= "volatile" in entry.flags
        elif reason := _objection_to_call(entry, rules):
            raise refusal(
                f"{written} is refused: it {reason}.",
                "Leave it out (if it is a column, write it without a table in front). An operator can allow a "
                "function with `gatepost db allow-function`.",
            )
    for name in statement.relations:
        for entry in catalog["relation", name.name]:
            if entry.schema == name.schema or (name.schema is None and entry.is_visible):
                _check_relation(name, entry, rules)
                if "all_rows_hidden" in entry.flags:
                    verdict.emptied_tables.append(str(name))
    if rules.is_confined and (
        types := [name for name in statement.types if _SHOWS_DEFINITIONS.fullmatch(name.lstrip("_"))]
    ):
        raise _confined(types[0])
    return verdict


def _possible_calls(statement: Statement, catalog: Mapping[Key, Sequence[Entry]]) -> Iterator[tuple[str, Entry]]:
    """Overloads are not resolved: any function that the name could mean counts."""
    for name in statement.functions:
        yield from ((f"{name}()", e) for e in catalog["function", name.name] if name.schema in {None, e.schema})
    for name in statement.operators:
        yield from (
            (f"The operator {name}", e) for e in catalog["operator", name.name] if name.schema in {None, e.schema}
        )
    for fields, flag in ((statement.row_fields, "takes_row"), (statement.value_fields, "takes_value")):
        for each in fields:
            yield from ((f".{each}, a call of {each}(),", e) for e in catalog["function", each] if flag in e.flags)


def _objection_to_call(entry: Entry, rules: Rules) -> str | None:
    if "compiled" in entry.flags:
        if _RUNS_SQL_TEXT.fullmatch(entry.function):
            return "runs SQL that the guard cannot see"
        if _SHOWS_OTHERS_SQL.fullmatch(entry.function):
            return "shows other callers' SQL"
        if rules.is_confined and entry.schema in _SYSTEM_SCHEMAS and _SHOWS_DEFINITIONS.fullmatch(entry.function):
            return "could show objects outside this database's schemas"
        if _HARMLESS.fullmatch(entry.function):
            return None
    return "is marked volatile, so it may have side effects" if "volatile" in entry.flags else None


def _check_relation(name: Name, entry: Entry, rules: Rules) -> None:
    if not rules.allowed.isdisjoint((name.name, f"{entry.schema}.{name.name}")):
        return
    if _SHOWS_OTHERS_SQL.fullmatch(name.name):
        raise refusal(f"{name} shows other callers' SQL.", "Leave it out. pg_locks and pg_stat_user_tables work.")
    if entry.schema in _SYSTEM_SCHEMAS:
        if rules.is_confined:
            raise _confined(str(name))
        if "private" in entry.flags:
            raise refusal(
                f"{name} is a catalog that only administrators may read.",
                "Use a public view, such as pg_roles or pg_stats.",
            )


def _confined(name: str) -> Exception:
    return refusal(
        f"{name} could show objects outside the schemas that this database is confined to.",
        "Use describe_schema.",
    )
