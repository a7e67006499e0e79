import pytest

from tests.support.writable import commit

POLICY = """
alter table notes enable row level security, alter owner set default gatepost.actor();
create policy own on notes using (owner = (select gatepost.actor()));
create function put(value text) returns text stable language sql
as $$ select set_config('gatepost.identity', value, true) $$;
"""


@pytest.fixture
def members(deployment, tenant):
    script = deployment.cli("db", "identity-sql", tenant.name, "main").stdout
    tenant.database.execute(script)
    tenant.database.execute(script + POLICY)
    return tenant.caller("first@example.com", "writer"), tenant.caller("second@example.com")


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
