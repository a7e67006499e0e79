import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.errors import Failure
from app.postgres.guard.read_guard import check_read
from app.postgres.guard.write_guard import check_write
from tests.support.tools import eventually

SCHEMA = """
create extension tablefunc; create extension pgcrypto; create extension pg_trgm;
create table t (id int, "update" text, setseed int, nextval int, doc jsonb);
insert into t values (1, 'a', 2, 3, '{"k": [1]}');
create schema audit;
create function audit.log(int) returns int language sql as 'select 1';
create function audit.upper(text) returns text language sql as 'select null';
create function lower(text, text, text) returns text language sql as 'select null';
create function touch(t) returns int language sql as 'select 1';
create function bump(int, int default 0) returns int language sql as 'select 1';
create function many(variadic int[]) returns int language sql as 'select 1';
create function pg_sleep(text) returns int language sql as 'select 1';
create operator ### (leftarg = int, rightarg = int, function = bump);
create aggregate bumps(int) (sfunc = bump, stype = int);
create function grab() returns text stable language sql
as $$ select pg_advisory_lock(7)::text || set_config('work_mem', '77MB', false) $$;
create sequence s;
create view counter as select nextval('s');
"""

HARMLESS = [
    ";select 1 limit 5000",
    "select",
    "/* ; é */ ; ; select 1 limit 5000 ;",
    "select 1 limit all",
    "select 1 limit null offset 0;;",
    "select 'é' limit (select 1); -- é",
    "select id from t order by id fetch first 1 row with ties",
    "select 1 as a, 2 as a limit 5000",
    "(select 1 limit 1) union all (select 2 limit 1)",
    "((select 1 order by 1 limit 5000))",
    "with recursive n(i) as (select 1 union select i from n) cycle i set seen using path select i from n",
    "with x as materialized (values (1)) select * from x, lateral (select x.column1) y",
    "table t",
    "show all",
    "show time zone",
    "explain select 1",
    "explain (analyze, buffers, format json) select * from t",
    "explain analyze verbose values (1)",
    'select "update", t.setseed, t.nextval from t',
    "select t.setseed, t.nextval, e.value from t, jsonb_each(doc) e",
    "select * from t tablesample bernoulli (100) repeatable (1)",
    "select log(100), upper('a'), lower('A')",
    "select ts_rewrite('a'::tsquery, 'a'::tsquery, 'b'::tsquery)",
    "select id, grouping(id), count(*) filter (where true) from t group by rollup (id)",
    "select mode() within group (order by id), rank(1) within group (order by id) from t",
    "select sum(id) over w from t window w as (order by id groups 1 preceding exclude ties)",
    "select * from xmltable('/a' passing '<a><b>1</b></a>' columns b int)",
    "select * from rows from (unnest(array[1]), generate_series(1, 2)) with ordinality",
    "select doc['k'][0], doc @? '$.k', (t).id, (t).* from t",
    "select similarity('a', 'b'), 'a' % 'b', digest('a', 'md5'), gen_random_bytes(1), normal_rand(1, 0, 1)",
    "select current_user, current_setting('search_path'), version(), pg_size_pretty(pg_database_size(current_catalog))",
    "select pg_get_viewdef('counter'), obj_description('t'::regclass), pg_typeof(1)",
    "select count(*) from information_schema.columns, pg_stat_user_tables",
    "select (select count(*) from pg_locks), (select count(*) from pg_stats), (select count(*) from pg_settings)",
    r"select U&'d\0061t', 'x' similar to 'x', 'a' collate " + '"C", 1 /* nested /* ; delete */ ; */',
    "select " + " + ".join(["1"] * 1000),
    " union all ".join(["select 1"] * 500),
]

REFUSED = [
    "select audit.log(1)",
    "select lower('a', 'b', 'c')",
    "select bump(1)",
    "select many(1, 2, 3)",
    "select many(variadic array[1])",
    "select t.touch from t",
    "select (1).bump",
    "select g.setseed from generate_series(0, 0) g",
    "select generate_series.setseed from generate_series(0, 0)",
    "select float8.setseed from cast(0 as float8)",
    "select 1 ### 2",
    "select 1 operator(public.###) any (select 2)",
    "select bumps(id) from t",
    "select pg_sleep('a'::text)",
    'select U&"set\\0073eed"(0)',
    "select 1 order by pg_catalog.setseed(0)::text",
    "select 1 limit lo_create(0)::int",
    "select * from t tablesample system (pg_try_advisory_lock(1)::int)",
    "select pg_notify('a', 'b')",
    "select ts_rewrite('a'::tsquery, 'select 1')",
    "select * from crosstab('select 1') as c(a int)",
    "select table_to_xml('t', true, true, '')",
    "select * from pg_stat_get_activity(null)",
    "select * from pg_prepared_statements",
    "select * from pg_authid",
    "select * from counter",
    "select * from (select * from t for share) x",
    "select 1 union (with u as (update t set id = 2 returning 1) table u)",
    "explain analyze with i as (insert into t default values) select 1",
    "explain analyze select 1 into x",
    "explain analyze execute p",
    "merge into t using t u on true when matched then delete",
    "select '\\'; delete from t; --'",
    *("truncate t", "lock t", "vacuum", "analyze", "listen a", "discard all", "reset all", "begin", "checkpoint"),
]


@pytest.fixture(scope="module")
def tenant(deployment):
    tenant = deployment.tenant(SCHEMA, connections=1)
    tenant.database.execute("grant usage on sequence s to public")
    return tenant


@pytest.fixture(scope="module")
def reader(tenant):
    return tenant.caller()


@pytest.mark.parametrize("statement", HARMLESS, ids=lambda statement: statement[:50])
def test_a_harmless_query_runs(reader, statement):
    assert reader.rows(statement)


@pytest.mark.parametrize("statement", REFUSED, ids=lambda statement: statement[:50])
def test_a_side_effect_is_refused(reader, statement):
    assert reader.fail("query", statement=statement)["error"] == "read_only"


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("-- nothing", "invalid_arguments"),
        ("select 1\0; delete from t", "invalid_arguments"),
        ("select $1", "invalid_arguments"),
        (f"select '{'x' * 70_000}'", "too_large"),
        ("select " + "1+" * 30_000 + "1", "too_large"),
        ("select " + ",".join(f"t.a{n}" for n in range(5001)), "too_large"),
        ("select " + "(" * 30_000 + "1" + ")" * 30_000, "sql_error"),
    ],
    ids=["empty", "NUL", "no parameter", "long", "deep", "names", "nested"],
)
def test_unreasonable_input_gets_an_error(reader, statement, code):
    assert reader.fail("query", statement=statement)["error"] == code


def test_a_call_leaves_nothing_on_its_connection(reader):
    state = "select pg_backend_pid(), current_setting('work_mem'), (select count(*) from pg_locks where objid = 7)"
    before = reader.rows(state)
    assert reader.rows("select grab()") == [["77MB"]]
    assert reader.fail("query", statement="select grab()::int")["sqlstate"] == "22P02"
    assert reader.rows(state) == before


def test_an_operator_allows_a_function_for_one_tenant(deployment, reader):
    other = deployment.tenant("create function bump(int) returns int language sql as 'select 1'")
    caller = other.caller()
    deployment.cli("db", "allow-function", other.name, "main", "public.bump")
    assert eventually(lambda: caller.attempt("query", statement="select bump(1)").get("rows")) == [[1]]
    assert reader.fail("query", statement="select bump(1)")["error"] == "read_only"


def test_a_function_is_judged_as_soon_as_it_exists(tenant, reader):
    assert reader.fail("query", statement="select newcomer()")["sqlstate"] == "42883"
    tenant.database.execute("create function newcomer() returns int language sql as 'select 1'")
    assert reader.fail("query", statement="select newcomer()")["error"] == "read_only"


def test_a_verdict_ends_when_the_function_changes(deployment):
    tenant = deployment.tenant("create function f(n int) returns int stable return n")
    caller = tenant.caller()
    assert [caller.rows(f"select f({n})") for n in range(3)] == [[[0]], [[1]], [[2]]]
    tenant.database.execute("alter function f volatile")
    eventually(lambda: caller.attempt("query", statement="select f(3)").get("error") == "read_only", 3)


WRITES = [
    "create table t ( a int default 1 references u , check ( a > 0 ) ) partition by list ( a )",
    "alter table t add column b text , drop constraint c",
    "insert into t ( a [ 1 ] ) values ( $1 ) on conflict ( a ) do update set a = 1 returning *",
    "comment on column t.a is 'x'",
    "create view v ( a ) with ( security_barrier ) as select 1",
]
WORDS = [statement.split() for statement in HARMLESS[:-2] + REFUSED + WRITES]


@st.composite
def mutated_statements(draw):
    words = list(draw(st.sampled_from(WORDS)))
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(words)))
        words[at : at + draw(st.integers(0, 1))] = [draw(st.sampled_from(draw(st.sampled_from(WORDS))) | st.text())]
    return " ".join(words)


@settings(max_examples=500)
@given(mutated_statements() | st.text(), st.sampled_from([check_read, check_write]))
def test_no_statement_crashes_the_guard(sql, check):
    try:
        statement = check(sql)
    except Failure as failure:
        assert failure.message and failure.hint
    else:
        assert check(statement.sql).kind == statement.kind


@pytest.mark.parametrize("run_of_symbols", ["+" * 65_000, "+/**/" * 13_000, "/*" * 32_000, ("+" * 3000 + " ") * 20])
def test_what_would_stall_the_lexer_is_refused_before_it(run_of_symbols):
    assert check_read(f"-- {'-' * 500}\nselect '{'=' * 2000}'").kind == "SelectStmt"
    with pytest.raises(Failure, match="operator characters"):
        check_read(f"select 1 {run_of_symbols} 1")
