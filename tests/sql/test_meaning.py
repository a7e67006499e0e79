"""A statement means what it means in psql, for the application's role."""

import pytest

from app.core.model import Database
from tests.support.packs import add_pack
from tests.support.provisioning import provision_again
from tests.support.tools import eventually
from tests.support.writable import commit, writable_tenant

EVENTS = "create table event (at timestamptz, local timestamp default now(), span interval, label text)"
PEOPLE = """
create schema extensions; create extension citext schema {0}; create extension pg_trgm schema {0};
create schema acme; create table {1}.person as select 'Ann@Example.com'::{0}.citext as email;
"""
FINDS_ANN = "select count(*), similarity('a', 'a') from person where email = 'ann@example.com'"


def with_settings(deployment, script, *settings):
    settings_sql = "".join(
        f"execute format($f$alter database %I set {each}$f$, current_database());" for each in settings
    )
    return writable_tenant(deployment, f"{script}; do $$ begin {settings_sql} end $$")


def test_times_are_in_the_databases_zone(deployment):
    tenant = with_settings(deployment, EVENTS, "timezone = 'Asia/Tokyo'")
    caller = tenant.caller(role="writer")
    commit(caller, statement="insert into event (at) values ('2027-03-01 08:00')")
    assert tenant.database.fetch("select at::text, localtimestamp - local < '1 minute' from event") == [
        ("2027-03-01 08:00:00+09", True)
    ]
    assert caller.rows("select at, at::date from event") == [["2027-03-01 08:00:00+09", "2027-03-01"]]
    assert "Time zone: Asia/Tokyo." in caller.call("describe_schema")


@pytest.mark.parametrize("query", ["timezone=America/Lima", "options=-c%20TimeZone%3DAmerica/Lima"])
def test_a_connection_string_chooses_the_zone(deployment, cluster, query):
    tenant = deployment.tenant()
    tenant.add_database(Database("main", f"{cluster.database().url}?{query}"), provision=True)
    assert tenant.caller().rows("select to_timestamp(0)") == [["1969-12-31 19:00:00-05"]]


def test_roles_that_disagree_on_the_zone_get_a_warning(deployment, cluster):
    database = cluster.database("create table t ()")
    database.execute(f"alter database {database.name} set timezone = 'UTC'")
    writer = database.new_role("alter role {role} set timezone = 'Asia/Tokyo'; grant insert on t to {role}")
    _, report = deployment.tenant().add_database(Database("main", database.url, writer.url), provision=True)
    assert "timezone = UTC, and writes Asia/Tokyo" in " ".join(report.warnings)


def test_literals_and_casts_follow_the_databases_formats_and_results_do_not(deployment):
    tenant = with_settings(deployment, EVENTS, "intervalstyle = sql_standard", "datestyle = 'SQL, DMY'")
    caller = tenant.caller(role="writer")
    insert = "insert into event (span, label) values ('-1 2:00', date '01/02/2027') returning span, label, label::date"
    assert commit(caller, statement=insert)["rows"] == [["-1 days -02:00:00", "01/02/2027", "2027-02-01"]]
    assert tenant.database.fetch("select extract(epoch from span)::int, label from event") == [(-93600, "01/02/2027")]
    assert caller.rows("select array[d], d::text from cast('03/04/2027' as date) d") == [["{2027-04-03}", "03/04/2027"]]
    assert caller.rows("show datestyle") == [["SQL, DMY"]]


def test_the_guard_reads_backslashes_as_the_server_does(deployment):
    caller = with_settings(deployment, EVENTS, "standard_conforming_strings = off").caller()
    assert caller.rows(r"select 'a\tb', 'it\'s', json_object('{}')") == [["a\tb", "it's", "{}"]]
    assert caller.fail("query", statement=r"select 'a\'', setseed(0) --'")["error"] == "read_only"


def test_a_pack_does_not_remember_when_now_was(deployment):
    tenant = deployment.tenant("", connections=1)
    add_pack(tenant, "name: p\ntools:\n- {name: clock, description: d, statement: select timestamptz 'now' = now()}")
    caller = tenant.caller()
    assert [caller.call("clock")["rows"] for _ in range(3)] == [[[True]]] * 3


@pytest.mark.parametrize(
    ("extensions", "tables", "query", "schemas"),
    [
        ("public", "acme", "", ("acme",)),
        ("extensions", "acme", "", ("acme",)),
        ("extensions", "public", "?schema=public", ()),
    ],
)
def test_extensions_stay_on_the_search_path(deployment, cluster, extensions, tables, query, schemas):
    database, tenant = cluster.database(PEOPLE.format(extensions, tables)), deployment.tenant()
    tenant.add_database(Database("main", database.url + query, schemas=schemas), provision=True)
    assert tenant.caller().rows(FINDS_ANN) == [[1, 1]]


@pytest.mark.parametrize("as_superuser", [False, True])
def test_a_provisioned_reader_gets_the_applications_settings(deployment, cluster, as_superuser):
    database, tenant = cluster.database(PEOPLE.format("extensions", "acme")), deployment.tenant()
    application = database.new_role(
        f"""alter database {database.name} owner to {{role}}; alter table acme.person owner to {{role}};
            alter schema acme rename to {{role}}; alter schema {{role}} owner to {{role}};
            grant usage on schema extensions to {{role}} with grant option;
            alter role {{role}} set search_path = "$user", extensions; alter role {{role}} set work_mem = '7MB';
            alter role {{role}} in database {database.name} set timezone = 'Asia/Tokyo'""",
        "createrole",
    )
    tenant.add_database(Database("main", (database if as_superuser else application).url), provision=True)
    caller = tenant.caller()
    assert caller.rows(FINDS_ANN) == [[1, 1]]
    assert caller.rows("select current_setting('timezone'), current_setting('work_mem')") == [["Asia/Tokyo", "4MB"]]


def test_a_write_means_what_a_read_does_and_both_follow_the_application(deployment, cluster):
    admin, tenant = cluster.database("create extension pg_trgm").new_owner(), deployment.tenant()
    admin.execute("create schema app; create table app.t (day date); create table public.t (day date)")
    for setting in ("search_path = app, public", "datestyle = 'ISO, DMY'", "pg_trgm.similarity_threshold = 0.9"):
        admin.execute(f"select show_trgm(''); alter role {admin.user} set {setting}")
    writer = admin.new_role("grant usage on schema app to {role}; grant insert on app.t, public.t to {role}")
    reports = tenant.add_database(Database("main", admin.url, writer.url), provision=True)
    assert [report.warnings for report in reports] == [[], []]
    caller = tenant.caller(role="writer")
    commit(caller, statement="insert into t values ('01/02/2027')")
    assert caller.rows("select day, 'hello' % 'hell' from t where day = '01/02/2027'") == [["2027-02-01", False]]

    [[reader]] = caller.rows("select current_user")
    admin.execute(f"alter role {admin.user} reset all; alter role {reader} set timezone = 'Asia/Tokyo'")
    provision_again(tenant, admin)
    eventually(lambda: caller.rows("select count(*), current_setting('timezone') from t") == [[0, "Asia/Tokyo"]])


def test_an_extensions_schema_does_not_supply_a_missing_table(deployment, cluster):
    database = cluster.database('create extension citext; create schema "Staging"; create table orders (id int)')
    writer = database.new_role('grant all on schema "Staging" to {role}; alter table orders owner to {role}')
    tenant, query = deployment.tenant(), '?search_path="Staging"'
    tenant.add_database(Database("main", database.url + query, writer.url + query), provision=True)
    caller = tenant.caller(role="writer")
    assert "public.orders: id" in caller.call("describe_schema")
    assert "Nearest tables: public.orders" in caller.fail("query", statement="table orders")["hint"]
    for statement in ("delete from orders", "drop table orders", "comment on column orders.id is 'x'"):
        assert caller.fail("execute", statement=statement)["sqlstate"] == "42P01"
    assert caller.rows("with orders as (table public.orders) select count(*) from orders") == [[0]]
    assert commit(caller, statement="create table orders (email citext)")["committed"]


def test_operators_that_are_off_the_roles_own_path_get_a_notice(deployment):
    result = deployment.tenant(PEOPLE.format("extensions", "public")).caller().call("query", statement="table person")
    assert "compared as plain text" in result["notice"]


def test_bytes_that_are_not_utf8_spoil_only_themselves(deployment, cluster):
    database = cluster.database(options="encoding SQL_ASCII template template0")
    database.execute(
        r"""create table menu (id int, dish text default E'caf\xe9'); insert into menu values (1);
            comment on table menu is E'caf\xe9'; create policy p on menu using (dish <> E'\xe9');
            do $$ begin execute format('create table %I (%1$I int)', E'\xe9'); end $$"""
    )
    tenant = deployment.tenant()
    tenant.add_database(Database("main", database.url), provision=True)
    caller = tenant.caller()
    assert "menu: id integer, dish text -- caf\ufffd" in caller.call("describe_schema")
    assert "default 'caf\ufffd'" in caller.call("describe_schema", tables=["menu"])
    way = caller.fail("query", statement="table menu")["hint"].partition("read it as ")[2].rstrip(".")
    assert caller.rows(f"select {way.replace('column', 'dish')} from menu") == [[r"caf\351"]]
