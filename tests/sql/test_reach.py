"""What a role reaches: confinement to schemas, withheld columns and row-level security."""

import pytest

from app.core.errors import Failure
from app.core.model import Database
from app.postgres.provision import registration
from tests.support.tools import run

NEIGHBOURS = """
create schema acme; create schema globex;
create type acme.job_description as enum ('cook');
create table acme.orders (id int); insert into acme.orders values (1);
create table globex.mergers (target text); comment on table globex.mergers is 'hush';
create extension citext schema globex; create table globex.shadowed (); create type globex.plan as enum ('x');
create function globex.targets() returns setof text stable security definer language sql as 'table globex.mergers';
create domain acme.reference as regclass; create table acme.changes (source regclass);
create function acme.first_table() returns regclass stable language sql as 'select null::regclass';
"""
PEOPLE = """
create table people (id int primary key, name text, ssn text unique check (ssn <> ''));
insert into people values (1, 'Ada', '078-05-1120');
create view everything as select * from people;
create view first_names as select name from people;
create table visits (ssn text, day date) partition by list (ssn);
create table visits_rest partition of visits default;
analyze people;
"""


@pytest.fixture(scope="module")
def confined(deployment, cluster):
    tenant = deployment.tenant()
    tenant.database = cluster.database(NEIGHBOURS)
    deployment.cli("db", "add", tenant.name, "main", "--url", tenant.database.url, "--provision", "--schema", "acme")
    return tenant


def test_a_confined_database_works_within_its_schemas(confined):
    caller = confined.caller()
    assert caller.rows("select id, 'cook'::job_description, pg_column_size(id) from orders") == [[1, "cook", 4]]
    assert caller.call("describe_schema").splitlines()[1:] == ["changes: source regclass", "orders: id integer"]
    assert caller.rows(
        "with shadowed as (select to_tsvector('english', 'cats'), '{a}'::citext[] = '{A}') table shadowed"
    )
    for name, sqlstate in (("globex.mergers", "42501"), ("globex.absent", "42501"), ("mergers", "42P01")):
        assert caller.fail("query", statement=f"table {name}")["sqlstate"] == sqlstate
    assert "globex" not in caller.fail("query", statement="table merger")["hint"]


def test_a_confined_database_cannot_look_at_its_neighbours(confined):
    caller = confined.caller()
    table, row_type = confined.database.fetch("select oid, reltype from pg_class where relname = 'mergers'")[0]
    for statement in [
        "select relname from pg_class",
        "select * from information_schema.schemata",
        "select * from pg_catalog.pg_stat_user_tables",
        f"select {table}::regclass",
        f"select regclass({table})",
        f"select ({table}).regclass",
        f"select '{{{table}}}'::_regclass",
        *(f"select {cast}(g::oid) from generate_series(16384, 20000) g" for cast in ("regtype", "regrole", "regproc")),
        f"select pg_catalog.regnamespace({table}), 1",
        f"select regconfig({table})",
        f"select ({row_type}::oid).regtype",
        f"select g.regtype from generate_series({row_type}, {row_type}) g",
        f"select _regclass('{{{table}}}')",
        f"select reference({table})",
        f"select coalesce(first_table(), {table})",
        f"select coalesce((null::changes).source, {table})",
        f"select source from changes union select {table}",
        f"select satisfies_hash_partition({table}, 1, 0, 1)",
        "select (null::mergers).*",
        "select ((null::globex._mergers)[1]).*",
        "select enum_range(null::globex.plan)",
        "select targets()",
        f"select * from json_to_record('{{\"a\": {table}}}') as t(a regclass)",
        f"select obj_description({table})",
        f"select pg_describe_object(1259, {table}, 0)",
        f"select pg_relation_size({table})",
        f"select format_type({row_type}, null)",
        f"select case when false then pg_typeof(1) else {row_type} end",
    ]:
        assert caller.fail("query", statement=statement)["error"] == "read_only", statement


def test_a_privilege_that_is_granted_later_opens_nothing(deployment, cluster):
    database, tenant = cluster.database(NEIGHBOURS), deployment.tenant()
    writer = database.new_role("grant usage on schema acme to {role}; grant insert on acme.orders to {role}")
    tenant.add_database(Database("main", database.url, writer.url, ("acme",)), provision=True)
    caller = tenant.caller(role="writer")
    database.execute("grant usage on schema globex to public; grant all on globex.mergers to public")
    for tool, statement in [
        ("query", "table globex.mergers"),
        ("query", "with mergers as (table mergers) table mergers"),
        ("execute", "delete from globex.mergers"),
    ]:
        assert "outside the schemas" in caller.fail(tool, statement=statement)["message"]
    for sequence in ("16400", "'16400'"):
        refusal = caller.fail("execute", statement=f"insert into orders values (nextval({sequence}))")
        assert "only a sequence's name" in refusal["message"]


def test_a_role_that_reads_beyond_the_schemas_is_refused(deployment, confined):
    login = confined.database.new_role("grant pg_read_all_data to {role}")
    with pytest.raises(Failure, match=r"reaches beyond acme: globex\.mergers"):
        deployment.tenant().add_database(Database("main", login.url, schemas=("acme",)))


def test_a_hidden_column_is_withheld_by_every_route(deployment, cluster):
    tenant, hide = deployment.tenant(), ["--hide", "people.ssn", "--hide", "public.visits.ssn"]
    deployment.cli("db", "add", tenant.name, "main", "--url", cluster.database(PEOPLE).url, "--provision", *hide)
    caller = tenant.caller()
    assert caller.rows("select id, name from people join first_names using (name)") == [[1, "Ada"]]
    for statement in ["select ssn from people", "select p from people p", "table everything", "table visits_rest"]:
        assert caller.fail("query", statement=statement)["sqlstate"] == "42501"
    assert "people.id, people.name." in caller.fail("query", statement="table people")["hint"]
    assert caller.rows("select attname from pg_stats where tablename = 'people' order by 1") == [["id"], ["name"]]
    assert "ssn" not in caller.call("describe_schema") + caller.call("describe_schema", tables=["people", "visits"])

    report = deployment.cli("db", "check", tenant.name).stdout
    assert "Withheld columns: people.ssn" in report
    assert "Cannot read: everything" in report


def test_row_level_security_with_no_policy_is_never_silent(deployment, cluster):
    cluster.since(15)
    database = cluster.database(
        """create table orders as select 1 as id; alter table orders enable row level security;
           create view recent with (security_invoker) as table orders"""
    )
    tenant = deployment.tenant()
    added = deployment.cli("db", "add", tenant.name, "main", "--url", database.url, "--provision")
    assert "hides every row of orders" in added.stderr
    caller = tenant.caller()
    assert "row-level security hides every row" in caller.call("describe_schema")
    for name, emptied in (("orders", "orders"), ("recent", "a table under recent")):
        result = caller.call("query", statement=f"select count(*) from {name}")
        assert result["rows"] == [[0]]
        assert f"hides every row of {emptied}" in result["notice"]


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("alter table t owner to {role}", "policies of t, because it owns them"),
        ("grant select on t to {role}; alter role {role} bypassrls", "policies of t, because it has BYPASSRLS"),
        ("create view v as table t; grant select on v to {role}", "bypass row-level security: v"),
        ("create view v as table t; create view w as table v; grant select on w to {role}", "level security: w"),
        ("grant select on t_rest to {role}", "partitions and child tables"),
        ("grant select, truncate on t to {role}", "TRUNCATE"),
    ],
)
def test_check_reports_what_bypasses_policies(cluster, script, warning):
    database = cluster.database(
        """create table t (id int) partition by list (id); create table t_rest partition of t default;
           alter table t enable row level security; create policy p on t using (id = 1)"""
    )
    [report] = run(registration.check(Database("main", database.new_role(script).url)))
    assert warning in " ".join(report.warnings)
    [report] = run(registration.check(Database("main", database.new_role("grant select on t to {role}").url)))
    assert report.warnings == []


def test_statistics_are_no_way_to_a_later_partitions_values(deployment):
    tenant = deployment.tenant(
        """create table t (id int) partition by list (id);
           alter table t enable row level security; create policy p on t using (id = 1)"""
    )
    tenant.database.execute("create table t_later partition of t default; insert into t values (2), (2); analyze")
    refusal = tenant.caller().fail("query", statement="select most_common_vals from pg_stats")
    assert "row-level security hides" in refusal["message"]


def test_a_partition_is_no_way_around_its_parents_policies(deployment):
    caller = deployment.tenant(
        """create table t (id int) partition by list (id); create table t_rest partition of t default;
           insert into t values (1), (2);
           alter table t enable row level security; create policy p on t using (id = 1)"""
    ).caller()
    assert caller.rows("table t") == [[1]]
    assert caller.fail("query", statement="table t_rest")["error"] == "read_only"
