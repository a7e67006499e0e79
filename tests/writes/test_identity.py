import pytest

from app.core.model import Database
from app.postgres.provision import registration
from tests.support.pgbouncer import pooled
from tests.support.tools import eventually, run
from tests.support.writable import commit

POLICY = """
alter table notes enable row level security, alter owner set default gatepost.actor();
create policy own on notes using (owner = (select gatepost.actor()));
create function put(value text) returns text stable language sql
as $$ select set_config('gatepost.identity', value, true) $$;
"""


def with_identity(tenant):
    script = tenant.deployment.cli("db", "identity-sql", tenant.name, "main").stdout
    tenant.database.execute(script)
    tenant.database.execute(script + POLICY)
    return tenant.caller("first@example.com", "writer"), tenant.caller("second@example.com")


@pytest.fixture
def members(tenant):
    return with_identity(tenant)


def test_each_member_reads_and_writes_only_their_own_rows(tenant, members):
    first, second = members
    assert first.rows("select body from notes") == [["a"]]
    assert second.rows("select body from notes order by 1") == [["b"], ["c"]]
    assert commit(first, statement="update notes set body = 'mine'")["rows_affected"] == 1
    assert commit(first, statement="insert into notes default values returning owner")["rows"] == [
        ["first@example.com"]
    ]
    assert second.rows("show application_name") == [["gatepost second@example.com"]]
    assert tenant.database.value("select gatepost.actor()") is None


def test_sql_can_neither_forge_replay_nor_clear_the_identity(members):
    first, second = members
    [[stolen]] = second.rows("select current_setting('gatepost.identity')")
    for value in (stolen, "0" * 64 + "second@example.com", ""):
        failure = first.fail("query", statement="select gatepost.actor() where put($1) is not null", params=[value])
        assert "was changed" in failure["message"]
    assert first.fail("query", statement="select gatepost.enter('a', 'b')")["error"] == "read_only"


def test_the_key_is_unreadable_even_with_pg_read_all_data(tenant, members):
    tenant.database.execute("analyze")
    nosy = tenant.database.new_role("grant pg_read_all_data to {role}")
    table = "gatepost.gatepost_identity_key"
    assert nosy.fetch(f"table {table}") == []
    assert nosy.fetch(f"select staattnum from pg_statistic where starelid = '{table}'::regclass") == [(1,)]
    assert members[0].fail("query", statement=f"table {table}")["error"] == "read_only"
    assert tenant.database.fetch(
        f"select distinct grantee::regrole::text from pg_class, aclexplode(relacl) where oid = '{table}'::regclass"
    ) == [("postgres",)]


def test_a_policy_checks_once_a_query_or_check_warns(tenant, members):
    def warnings():
        return " ".join(run(registration.check(tenant.snapshot().databases[0]))[0].warnings)

    tenant.database.execute(f"alter database {tenant.database.name} set track_functions = 'all'")
    calls = "select count(body), pg_stat_get_xact_function_calls('gatepost.actor'::regproc) from notes"
    assert members[1].rows(calls) == [[2, 1]]
    tenant.database.execute("alter policy own on notes with check (owner = (select lower(gatepost.actor())))")
    assert not warnings()
    tenant.database.execute("alter policy own on notes using (owner = gatepost.actor())")
    assert "A policy on notes can call gatepost.actor() once for each row" in warnings()


def test_identity_and_writes_through_pgbouncer(deployment, cluster):
    tenant = deployment.tenant()
    tenant.database = cluster.database(
        """create table notes (owner text, body text);
           insert into notes values ('first@example.com', 'a'), ('second@example.com', 'b')"""
    )
    logins = [tenant.database.new_role(f"grant {what} on notes to {{role}}") for what in ("select", "select, insert")]
    with pooled(*logins) as (reader, writer):
        tenant.add_database(Database("main", reader.url, writer.url))
        first, second = with_identity(tenant)
        assert first.fail("execute", statement="insert into notes values ('second@example.com')")["sqlstate"] == "42501"
        assert commit(first, statement="insert into notes (body) values ($1)", params=["c"])["committed"]
        for _ in range(2):
            assert first.rows("select body from notes order by 1") == [["a"], ["c"]]
            assert second.rows("select body from notes") == [["b"]]
        for login in (reader, writer):
            assert not login.value("select current_setting('gatepost.identity', true)")


def test_a_packs_tools_see_the_caller_too(deployment, tenant, members, tmp_path):
    (tmp_path / "notes.yaml").write_text(
        """
        name: notes
        tools:
          - {name: my_notes, description: List your notes., statement: select body from notes order by 1}
          - {name: clear_notes, description: Delete your notes., statement: delete from notes}
        """
    )
    deployment.cli("pack", "add", tenant.name, tmp_path / "notes.yaml")
    first, second = members
    eventually(lambda: "my_notes" in first.tools())
    # PostgreSQL keeps one plan for a prepared statement, which must not keep its first caller.
    for _ in range(4):
        assert (first.call("my_notes")["rows"], second.call("my_notes")["rows"]) == ([["a"]], [["b"], ["c"]])
    assert commit(first, "clear_notes")["rows_affected"] == 1
