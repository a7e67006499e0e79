"""Which functions and relations a statement may name, judged from the tenant's own catalog."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from app.core.codec import Json
from app.core.errors import Code, Failure
from app.postgres.guard import confinement
from app.postgres.guard.names import SYSTEM_SCHEMAS, Entry, Key, Known
from app.postgres.guard.parser import Name, Statement
from app.postgres.guard.read_guard import refusal

# Volatile, but they change nothing that lasts. A tenant's own function of the same name gets no pass.
_HARMLESS = re.compile(
    r"random(_normal)?|array_(sample|shuffle)|clock_timestamp|timeofday|timezone|pg_sleep(_for|_until)?"
    r"|gen_random_uuid|uuidv[47]|current_query|lo_get|pg_get_(wait_events|sequence_data|wal_replay_pause_state)"
    r"|pg_(relation|total_relation|table|indexes|database|tablespace)_size|pg_partition_(tree|ancestors)"
    r"|pg_is_in_(recovery|backup)|pg_is_wal_replay_paused|pg_current_wal(_insert|_flush)?_lsn|pg_last_\w+|pg_control_\w+"
    r"|pg_(blocking|safe_snapshot_blocking)_pids|pg_lock_status|pg_sequence_last_value|pg_jit_available"
    r"|pg_stat_get_(xact_\w+|io|backend_(io|wal)|recovery_prefetch)|(txid|pg_xact)_status|pg_xact_commit_timestamp\w*"
    r"|pg_(database_)?collation_actual_version|pg_notification_queue_usage"
    # contrib: tablefunc, pgcrypto, uuid-ossp, sslinfo, intagg and the ones that measure tables and the cache.
    r"|normal_rand|gen_random_bytes|gen_salt|pgp_(sym|pub)_encrypt\w*|fips_mode|uuid_generate_v(1|1mc|4|7)|ssl_\w+"
    r"|int_array_aggregate|pgstat(tuple(_approx)?|(gin|hash)?index)|pg_relpages|pg_freespace|pg_stat_statements_info"
    r"|pg_visibility(_map(_summary)?)?|pg_buffercache_(summary|usage_counts)"
    # PostGIS, with raster and topology.
    r"|st_(generatepoints|collect|makeline|polygonize|cluster\w+|coverage\w+|symmetricdifference|union|as\w+)"
    r"|st_(rotation|setvalue|setbandnodatavalue|simplify|srid)|geometry|postgis_\w*version|find(layer|topology)"
    # TimescaleDB.
    r"|time_bucket_gapfill|locf|interpolate|approximate_row_count|(hypertable|chunks)_\w*size"
    r"|(hypertable|chunk)_(compression|columnstore)_stats"
)
_RUNS_SQL_TEXT = re.compile(
    r"crosstab\d?|connectby|xpath_table|ts_stat|(query|cursor|table|schema|database)_to_xml(schema|_and_xmlschema)?"
)
_SHOWS_OTHERS_SQL = re.compile(
    r"pg_stat_get_(backend_)?activity|pg_stat_activity|pg_stat_(statements|monitor)|pg_prepared_statements?|pg_cursors?"
)


@dataclass(frozen=True, slots=True, eq=False)
class Rules:
    allowed: frozenset[str]
    """Functions and views that an operator or a pack vouches for, as `name` or `schema.name`."""
    schemas: tuple[str, ...]
    """If any, the database is confined to these."""

    def allows(self, schema: str, name: str) -> bool:
        return name in self.allowed or f"{schema}.{name}" in self.allowed


@dataclass(slots=True)
class Verdict:
    emptied_tables: list[str] = field(default_factory=list)
    without_operators: list[str] = field(default_factory=list)
    may_leave_state: bool = False
    """It calls a volatile function that is only allowed by name."""

    @property
    def notices(self) -> Json:
        """What a result has to say beside its rows."""
        notices = []
        if self.emptied_tables:
            notices.append(
                f"Row-level security hides every row of {', '.join(sorted(self.emptied_tables))} from this "
                "gateway's role, which has no policy. Do not conclude that there are none."
            )
        if self.without_operators:
            notices.append(
                f"{', '.join(sorted(self.without_operators))} has a column of a type such as citext, whose operators "
                "are off this role's search path. It is compared as plain text, so letter case counts."
            )
        return {"notice": " ".join(notices)} if notices else {}


def names_in(statement: Statement, rules: Rules) -> Iterator[Key]:
    yield from (("function", name.name) for name, _ in statement.calls)
    yield from (("function", name) for name in statement.row_fields | statement.value_fields)
    yield from (("operator", name) for _, name in statement.operators)
    yield from (("relation", name) for _, name in statement.relations)
    if rules.schemas:
        yield from (("type", name) for _, name in confinement.possible_types(statement))


def judge(statement: Statement, catalog: Known, rules: Rules) -> Verdict:
    verdict = Verdict()
    for written, entry in _possible_calls(statement, catalog):
        if rules.allows(entry.schema, entry.function):
            verdict.may_leave_state |= "volatile" in entry.flags
        elif reason := _objection_to_call(entry, rules):
            raise refusal(
                f"{written} is refused: it {reason}.",
                "Leave it out (if it is a column, write it without a table in front). An operator can allow a "
                "function with `gatepost db allow-function`.",
            )
    for name in statement.relations:
        entries = [entry for entry in catalog["relation", name.name] if entry.answers_to(name)]
        if not any(rules.allows(entry.schema, name.name) for entry in entries):
            if rules.schemas:
                confinement.check_relation(name, entries, rules.schemas)
            for entry in entries:
                _check_relation(name, entry)
        flags = {flag for entry in entries for flag in entry.flags}
        if "all_rows_hidden" in flags:
            verdict.emptied_tables.append(str(name))
        if "reads_hidden_table" in flags:
            verdict.emptied_tables.append(f"a table under {name}")
        if "lacks_operators" in flags:
            verdict.without_operators.append(str(name))
    if rules.schemas:
        confinement.check_types(statement, catalog, rules.schemas)
    return verdict


def check_on_path(statement: Statement, catalog: Known, added_schemas: Sequence[str]) -> None:
    """A schema that is on the path only for its extensions must not supply a table that the chosen ones lack."""
    for name in statement.relations:
        if name.schema or name.name in statement.defined:
            continue
        for entry in catalog["relation", name.name]:
            if entry.is_visible and entry.schema in added_schemas and "packaged" not in entry.flags:
                hint = "Give its schema if you mean another one's. describe_schema lists the tables."
                raise Failure(
                    Code.SQL_ERROR, f'relation "{name}" does not exist', hint, sqlstate="42P01", position=None
                )


def _possible_calls(statement: Statement, catalog: Known) -> Iterator[tuple[str, Entry]]:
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
    if rules.schemas and confinement.could_reach_outside(entry, rules.schemas):
        return "could show objects outside this database's schemas"
    if "packaged" in entry.flags:
        if _RUNS_SQL_TEXT.fullmatch(entry.function):
            return "runs SQL that the guard cannot see"
        if _SHOWS_OTHERS_SQL.fullmatch(entry.function):
            return "shows other callers' SQL"
        if _HARMLESS.fullmatch(entry.function):
            return None
    return "is marked volatile, so it may have side effects" if "volatile" in entry.flags else None


def _check_relation(name: Name, entry: Entry) -> None:
    if _SHOWS_OTHERS_SQL.fullmatch(name.name):
        raise refusal(f"{name} shows other callers' SQL.", "Leave it out. pg_locks and pg_stat_user_tables work.")
    if "samples_guarded_rows" in entry.flags:
        hint = "An operator can revoke the role's privileges on the partitions that `gatepost db check` names."
        raise refusal(f"{name} would show values that row-level security hides.", hint)
    if "skips_policies" in entry.flags:
        raise refusal(f"Naming {name} would skip its parent's row-level security policies.", "Use the parent table.")
    if entry.schema in SYSTEM_SCHEMAS and "private" in entry.flags:
        raise refusal(
            f"{name} is a catalog that only administrators may read.",
            "Use a public view, such as pg_roles or pg_stats.",
        )
