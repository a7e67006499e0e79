import asyncio
import re

import asyncpg
import pytest

from app.core.errors import Failure
from app.core.model import Database
from tests.support.packs import add_pack
from tests.support.postgres import Cluster
from tests.support.tools import eventually

AILING = """
create table parent (id serial primary key, a int, b int);
create table child (id int primary key, parent_id int references parent);
create index twin_1 on parent (a); create index twin_2 on parent (a); create index broken on parent (b);
update pg_index set indisvalid = false where indexrelid = 'broken'::regclass;
insert into parent values (1); select setval('parent_id_seq', 2000000000);
"""


@pytest.fixture(scope="module")
def ailing(deployment):
    tenant = deployment.tenant(AILING)
    tenant.notes = add_pack(tenant, "dba")
    return tenant


def first_column(tenant, tool):
    return [row[0] for row in tenant.caller().call(tool)["rows"]]


def test_each_check_finds_its_ailment(ailing):
    assert first_column(ailing, "dba_table_sizes") == ["parent", "child"]
    assert "twin_1" in first_column(ailing, "dba_index_sizes")
    assert set(first_column(ailing, "dba_unused_indexes")) == {"twin_1", "twin_2"}
    assert ailing.caller().call("dba_duplicate_indexes")["rows"][0][:2] == ["parent", "{twin_1,twin_2}"]
    assert first_column(ailing, "dba_invalid_indexes") == ["broken"]
    assert first_column(ailing, "dba_unindexed_foreign_keys") == ["child"]
    assert set(first_column(ailing, "dba_vacuum_health")) == {"parent", "child"}
    assert len(first_column(ailing, "dba_wraparound_risk")) == 20
    assert ailing.caller().call("dba_sequence_limits")["rows"][0][3] == "93.13"


def test_slow_queries_are_left_out_without_the_extension(ailing):
    assert "dba_slow_queries is left out" in ailing.notes[0]
    assert "dba_slow_queries" not in ailing.caller().tools()


async def test_locks_are_shown_only_to_their_own_database(deployment, ailing):
    other = deployment.tenant("")
    add_pack(other, "dba")
    holder, waiter = [await asyncpg.connect(ailing.database.url) for _ in range(2)]
    await holder.execute("begin; update parent set a = 1")
    waiting = asyncio.create_task(waiter.execute("update parent set a = 2"))
    await asyncio.to_thread(eventually, lambda: first_column(ailing, "dba_blocking_locks"))
    [row] = ailing.caller().call("dba_blocking_locks")["rows"]
    assert (row[0], row[1], row[4]) == (waiter.get_server_pid(), f"{{{holder.get_server_pid()}}}", "parent")
    assert first_column(other, "dba_blocking_locks") == []
    await holder.close()
    await waiting
    await waiter.close()


def test_slow_queries_hold_no_literals_and_no_other_database(deployment):
    with Cluster(shared_preload_libraries="pg_stat_statements") as cluster:
        database = cluster.database("create extension pg_stat_statements")
        reader = database.new_role("grant pg_read_all_stats to {role}")
        cluster.database("select 1 as elsewhere")
        database.execute("select 'hush' as here /* hush */; comment on schema public is 'hush'")
        database.execute("select 1 as listed where 1 in (1, 2, 3) order by 1")
        database.execute("select 1 as one, 2 as two, 3 /* hush */ as three")
        tenant = deployment.tenant()
        tenant.add_database(Database("main", reader.url))
        add_pack(tenant, "dba")
        shown = str(tenant.caller().call("dba_slow_queries", limit=500)["rows"])
    assert "select $1 as here" in shown
    assert re.search(r"as listed where [^']* order by 1'", shown)
    assert "as two, $3  ...[cut]'" in shown
    assert "hush" not in shown
    assert "elsewhere" not in shown


def test_a_confined_database_refuses_the_pack(deployment):
    tenant, database = deployment.tenant(), deployment.cluster.database("create schema mine")
    tenant.add_database(Database("main", database.url, schemas=("mine",)), provision=True)
    with pytest.raises(Failure, match="outside"):
        add_pack(tenant, "dba")
