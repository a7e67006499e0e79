"""Generated reads and writes, through the gateway and straight to PostgreSQL, under other people's settings."""

import json
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.model import Database
from tests.support.pgbouncer import pooled
from tests.support.samples import psql
from tests.support.writable import commit

# The encoding, the application role's settings, and whether the write role goes through PgBouncer.
SET_UPS = {
    "plain": ("UTF8", [], False),
    "Tokyo": ("UTF8", ["timezone = 'Asia/Tokyo'", "search_path = app, extensions"], True),
    "German": ("LATIN1", ["timezone = 'Europe/Berlin'", "datestyle = German", "intervalstyle = iso_8601"], False),
    "Kolkata": ("WIN1252", ["timezone = 'Asia/Kolkata'", "datestyle = 'SQL, DMY'", "bytea_output = escape"], True),
    "Lord Howe": (
        "SQL_ASCII",
        ["timezone = 'Australia/Lord_Howe'", "datestyle = 'Postgres, MDY'", "intervalstyle = sql_standard"],
        False,
    ),
    "legacy": (
        "EUC_JP",
        ["standard_conforming_strings = off", "extra_float_digits = 0", "search_path = public, extensions, app"],
        False,
    ),
}
SCHEMA = """
create schema extensions; create extension citext schema extensions; create schema app;
create table public.place as select 'public' as name, 'Ann'::extensions.citext as who;
create table app.place as select 'app' as name, 'ANN'::extensions.citext as who;
"""
STANDARD = "set datestyle = iso; set intervalstyle = postgres; set bytea_output = hex; set extra_float_digits = 1"

_PART = st.integers(1, 12)
_DAY = st.builds("{:02}/{:02}/2027".format, _PART, _PART) | st.dates().map(str)
_MOMENT = st.builds("timestamptz '{} {}:30{}'".format, _DAY, st.integers(0, 23), st.sampled_from(["", "Z", "-07"]))
_SPAN = st.builds("interval '{}{} {}:00'".format, st.sampled_from(["", "-"]), _PART, _PART)
VALUES = st.one_of(
    _DAY.map("date '{}'".format),
    _MOMENT,
    _SPAN,
    st.builds("({} + {})".format, _MOMENT, _SPAN),
    st.builds("({})::{}".format, _MOMENT, st.sampled_from(["date", "timestamp", "timetz"])),
    st.builds("date_trunc('{}', {})".format, st.sampled_from(["day", "week"]), _MOMENT),
    _PART.map("({}::float8 / 7)".format),
    st.binary(max_size=3).map(lambda data: f"decode('{data.hex()}', 'hex')"),
    st.sampled_from([r"'a\tb'::text", "'°§'::text", "length('°§')", "(select name from place)"]),
    st.just("(select count(*) from place where who = 'ann')"),
)
EXPRESSIONS = st.builds(
    str.format, st.sampled_from(["{}", "({})::text", "array[{}]", "row({})::text", "to_jsonb({})"]), VALUES
)


@pytest.fixture(scope="module", params=SET_UPS)
def set_up(request, deployment, cluster):
    """A caller, and the application's own login."""
    encoding, role_settings, is_pooled = SET_UPS[request.param]
    database = cluster.database(SCHEMA, f"encoding {encoding} template template0")
    script = "".join(f"alter role {{role}} set {each};" for each in role_settings) + (
        f"""grant all on schema public, app, extensions to {{role}} with grant option;
            grant all on public.place, app.place to {{role}} with grant option;
            grant all on database {database.name} to {{role}} with grant option"""
    )
    application, writer = database.new_role(script, "createrole"), database.new_role(script)
    application.execute(
        f"create table public.log (id serial, label text); grant all on public.log, public.log_id_seq to {writer.user}"
    )
    with ExitStack() as stack:
        [writer] = stack.enter_context(pooled(writer)) if is_pooled else [writer]
        tenant = deployment.tenant()
        tenant.add_database(Database("main", application.url, writer.url), provision=True)
        yield tenant.caller(role="writer"), application


def directly(application, expressions):
    """Each value as the role computes it, in the standard formats and in the role's own."""
    columns = ", ".join(f"{each} as c{at}" for at, each in enumerate(expressions))
    as_text = ", ".join(f"c{at}::text" for at in range(len(expressions)))
    printed = f"select json_build_array({as_text}) from computed"
    commands = [f"create temp table computed as select {columns}", printed, STANDARD, printed]
    own, standard = psql(application, "-At", *(part for each in commands for part in ("-c", each))).splitlines()
    return json.loads(standard), json.loads(own)


def as_printed(rows):
    return [[cell if isinstance(cell, str) else repr(cell).removesuffix(".0") for cell in row] for row in rows]


@settings(max_examples=12)
@given(st.lists(EXPRESSIONS, min_size=8, max_size=12))
def test_reads_and_writes_agree_with_postgresql(set_up, expressions):
    caller, application = set_up
    standard, own = directly(application, expressions)
    assert as_printed(caller.rows(f"select {', '.join(expressions)}")) == [standard]

    rows = ", ".join(f"({each})" for each in expressions)
    written = commit(
        caller, statement=f"insert into public.log (label) values {rows} returning {', '.join(expressions)}"
    )
    assert as_printed(written["rows"]) == [standard] * len(expressions)
    stored = "with gone as (delete from public.log returning *) select to_json(array_agg(label order by id)) from gone"
    assert json.loads(psql(application, "-Atc", stored)) == own
