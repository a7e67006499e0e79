"""Which functions and relations a statement may name, judged from the tenant's own catalog."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from app.core.codec import Json
from app.tenantdb.guard import refusal
from app.tenantdb.parser import Name, Statement
from app.tenantdb.row_security import HIDES_ALL_ROWS, READS_HIDDEN_TABLE, SAMPLES_GUARDED_ROWS, SKIPS_PARENTS_POLICIES

Kind = Literal["function", "operator", "relation"]
Key = tuple[Kind, str]

# Volatile, but they change nothing that lasts. A tenant's own function of the same name gets no pass.
_HARMLESS = re.compile(
    r"random(_normal)?|normal_rand|st_generatepoints|array_(sample|shuffle)|clock_timestamp|timeofday|pg_sleep(_for|_until)?"
    r"|gen_random_(uuid|bytes)|gen_salt|uuidv[47]|uuid_generate_v(1|1mc|4)|current_query"
    r"|pg_(relation|total_relation|table|indexes|database|tablespace)_size|pg_partition_(tree|ancestors)"
    r"|pg_is_in_recovery|pg_is_wal_replay_paused|pg_current_wal(_insert|_flush)?_lsn|pg_last_\w+"
    r"|pg_(blocking|safe_snapshot_blocking)_pids|pg_lock_status|pg_sequence_last_value|pg_jit_available"
    r"|pg_stat_get_xact_\w+|(txid|pg_xact)_status|pg_xact_commit_timestamp"
    r"|pg_(database_)?collation_actual_version|pgp_(sym|pub)_encrypt\w*"
)
_RUNS_SQL_TEXT = re.compile(
    r"crosstab\d?|connectby|xpath_table|ts_stat|(query|cursor|table|schema|database)_to_xml(schema|_and_xmlschema)?"
)
_SHOWS_OTHERS_SQL = re.compile(
    r"pg_stat_get_(backend_)?activity|pg_stat_activity|pg_stat_(statements|monitor)|pg_prepared_statements?|pg_cursors?"
)
_OID_TYPES = "reg(class|type|proc|procedure|namespace|role|oper|operator|config|dictionary|collation|typemod)"
# These look objects up by OID or name, whatever the role may read. Any number can be coerced to pg_typeof's type.
_SHOWS_DEFINITIONS = re.compile(
    r"pg_(?!sleep|column_size$|size_|input_|backend_pid$)\w+|_pg_\w+|\w+_description|has_\w+_privilege"
    rf"|(to_)?{_OID_TYPES}(in|out)?|format_type|oidvectortypes|row_security_active|acl\w+|makeaclitem"
    r"|(record|array|enum|domain)_in"
)
# Their text is the name of whatever has that OID. The catalogs' row types have fields of these types.
_SHOWS_NAMES = re.compile(rf"_*({_OID_TYPES}|aclitem|pg_(?!lsn$)\w+)")
_SYSTEM_SCHEMAS = frozenset({"pg_catalog", "information_schema", "pg_toast"})

LOOK_UP = f"""
select json_build_array(kind, name, nspname, is_visible, function_name, flags, fewest, most) from (
    select named.kind, named.name, named.namespace, p.proname as function_name,
           named.namespace in (select oid from pg_namespace where nspname = any(current_schemas(true))) as is_visible,
           p.pronargs - p.pronargdefaults as fewest, case when p.provariadic = 0 then p.pronargs end as most,
           array_remove(array[
               case when p.provolatile = 'v' or exists (
                   select from pg_aggregate a join pg_proc step on step.oid in (a.aggtransfn, a.aggfinalfn)
                   where a.aggfnoid = p.oid and step.provolatile = 'v') then 'volatile' end,
               case when p.pronamespace = 'pg_catalog'::regnamespace or l.lanname = 'c' then 'compiled' end,
               case when unary.oid is not null then 'takes_value' end,
               case when unary.typtype in ('c', 'p', 'd') then 'takes_row' end], null) as flags
    from (select 'function' as kind, proname as name, pronamespace as namespace, oid
          from pg_proc where proname = any($1::name[])
          union all
          select 'operator', oprname, oprnamespace, oprcode from pg_operator
          where oprname = any($2::name[]) and oid >= 16384) named
    join pg_proc p on p.oid = named.oid
    join pg_language l on l.oid = p.prolang
    left join pg_type unary on unary.oid = p.proargtypes[0] and p.pronargs - p.pronargdefaults <= 1
                           and unary.typname <> 'internal'
    union all
    select 'relation', relname, relnamespace, null, pg_table_is_visible(c.oid), 0, 0, array_remove(array[
        case when not has_table_privilege('public', c.oid, 'select') then 'private' end,
        case when {HIDES_ALL_ROWS} then 'all_rows_hidden' end,
        case when {READS_HIDDEN_TABLE} then 'reads_hidden_table' end,
        case when {SAMPLES_GUARDED_ROWS} then 'samples_guarded_rows' end,
        case when {SKIPS_PARENTS_POLICIES} then 'skips_policies' end], null)
    from pg_class c where relname = any($3::name[])
) found join pg_namespace n on n.oid = namespace
"""


class Entry(NamedTuple):
    """One catalog object that has a given name."""

    schema: str
    is_visible: bool
    function: str
    flags: Sequence[str]
    fewest_arguments: int
    most_arguments: int | None

    def answers_to(self, name: Name) -> bool:
        return self.schema == name.schema if name.schema else self.is_visible

    def takes(self, arguments: int | None) -> bool:
        if arguments is None:
            return True
        return self.fewest_arguments <= arguments and (self.most_arguments is None or arguments <= self.most_arguments)


@dataclass(frozen=True, slots=True, eq=False)
class Rules:
    allowed: frozenset[str]
    """Functions and views that an operator or a pack vouches for, as `name` or `schema.name`."""
    is_confined: bool


@dataclass(slots=True)
class Verdict:
    emptied_tables: list[str] = field(default_factory=list)
    may_leave_state: bool = False
    """It calls a volatile function that is only allowed by name."""

    @property
    def notices(self) -> Json:
        """What a result has to say beside its rows."""
        if not self.emptied_tables:
            return {}
        return {
            "notice": f"Row-level security hides every row of {', '.join(sorted(self.emptied_tables))} from this "
            "gateway's role, which has no policy. Do not conclude that there are none."
        }


def names_in(statement: Statement) -> Iterator[Key]:
    yield from (("function", name.name) for name, _ in statement.calls)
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
            if entry.answers_to(name):
                _check_relation(name, entry, rules)
                if "all_rows_hidden" in entry.flags:
                    verdict.emptied_tables.append(str(name))
                if "reads_hidden_table" in entry.flags:
                    verdict.emptied_tables.append(f"a table under {name}")
    if rules.is_confined and (types := list(filter(_SHOWS_NAMES.fullmatch, statement.types))):
        raise _confined(types[0])
    return verdict


def _possible_calls(statement: Statement, catalog: Mapping[Key, Sequence[Entry]]) -> Iterator[tuple[str, Entry]]:
    """Overloads are not resolved by type: any function that the name and the number of arguments could mean counts."""
    for name, arguments in statement.calls:
        for entry in catalog["function", name.name]:
            if entry.answers_to(name) and entry.takes(arguments):
                yield f"{name}()", entry
    for name in statement.operators:
        yield from ((f"The operator {name}", e) for e in catalog["operator", name.name] if e.answers_to(name))
    for fields, flag in ((statement.row_fields, "takes_row"), (statement.value_fields, "takes_value")):
        for each in fields:
            for entry in catalog["function", each]:
                if entry.is_visible and flag in entry.flags:
                    yield f".{each}, a call of {each}(),", entry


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
    if "samples_guarded_rows" in entry.flags:
        hint = "An operator can revoke the role's privileges on the partitions that `gatepost db check` names."
        raise refusal(f"{name} would show values that row-level security hides.", hint)
    if "skips_policies" in entry.flags:
        raise refusal(f"Naming {name} would skip its parent's row-level security policies.", "Use the parent table.")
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
