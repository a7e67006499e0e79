"""A statement that was stopped says why, and only one that never started is sent again."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.core.model import Database
from tests.support import gate
from tests.support.packs import add_pack
from tests.support.pgbouncer import pooled
from tests.support.postgres import Cluster
from tests.support.relay import relayed
from tests.support.tools import eventually
from tests.support.writable import writable_tenant

WAITING = "from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"


def stopped(tenant, signal, *calls):
    """What the calls answer when an administrator signals the one that waits at the gate."""
    with ThreadPoolExecutor() as threads, gate.Gate(tenant.database) as closed:
        answers = [threads.submit(call) for call in calls]
        closed.wait_for(1)
        tenant.database.fetch(f"select {signal}(pid) {WAITING}")
        return [answer.result(10) for answer in answers]


@pytest.mark.parametrize(
    ("signal", "advice"), [("pg_terminate_backend", "administrator ended it"), ("pg_cancel_backend", "cancelled it")]
)
@pytest.mark.parametrize("is_pooled", [False, True], ids=["new connection", "pooled connection"])
def test_a_read_that_an_administrator_stops_stays_stopped(deployment, signal, advice, is_pooled):
    tenant = deployment.tenant(gate.SCRIPT)
    caller = tenant.caller()
    if is_pooled:
        caller.rows(gate.STATEMENT)
    [failure] = stopped(tenant, signal, lambda: caller.fail("query", statement=gate.STATEMENT))
    assert advice in failure["hint"]
    assert failure["error"] != "timeout"


def test_a_confirmed_write_that_an_administrator_ends_is_not_run_again(deployment):
    tenant = writable_tenant(deployment, gate.SCRIPT)
    caller, statement = tenant.caller(role="writer"), "delete from gate"
    confirm = caller.call("execute", statement=statement)["confirm"]

    def repeat():
        return caller.attempt("execute", statement=statement, confirm=confirm)

    for answer in [*stopped(tenant, "pg_terminate_backend", repeat, repeat), repeat()]:
        assert "rolled back" in answer["message"]
    assert tenant.database.value("select count(*) from gate") == 1


def test_a_prepared_statement_that_fails_while_it_runs_runs_once(deployment):
    tenant = deployment.tenant(
        """create function noisy(n int) returns int stable language plpgsql
           as $$ begin raise log 'noisy %', n; return n; end $$""",
        connections=1,
    )
    parameters = "[{name: n, type: integer, description: d}]"
    tool = f"{{name: invert, description: d, statement: select 1 / (noisy($1) - 7), parameters: {parameters}}}"
    add_pack(tenant, f"name: p\ntools: [{tool}]")
    caller = tenant.caller()
    caller.call("invert", n=8)
    assert caller.fail("invert", n=7)["sqlstate"] == "22012"
    assert (deployment.cluster.folder / "log").read_text().count("LOG:  noisy 7") == 1


@pytest.mark.parametrize("silence", [None, b""], ids=["reset", "black hole"])
def test_a_connection_that_died_unnoticed_in_the_pool_is_replaced(deployment, cluster, silence):
    dead = []

    def network(data):
        return data if not dead else dead.pop()

    with relayed(cluster.database().new_role(), upstream=network) as login:
        tenant = deployment.tenant()
        tenant.add_database(Database("main", login.url))
        caller = tenant.caller()
        before = caller.rows("select pg_backend_pid()")
        time.sleep(0.1)
        dead.append(silence)
        assert caller.rows("select pg_backend_pid()") != before


def test_a_statement_whose_answer_is_late_is_not_sent_again(deployment, cluster):
    database = cluster.database(
        """create function note() returns int stable language plpgsql
           as $$ begin raise log 'ran in %', current_database(); return 1; end $$"""
    )
    late = []
    with relayed(database.new_role(), delay=lambda: late.pop() if late else 0) as login:
        tenant = deployment.tenant()
        tenant.add_database(Database("main", login.url))
        caller = tenant.caller()
        caller.rows("select note() where false")
        time.sleep(0.1)
        late.append(3)
        assert caller.rows("select note()") == [[1]]
    assert (cluster.folder / "log").read_text().count(f"LOG:  ran in {database.name}") == 1


def test_a_poolers_reason_is_passed_on(deployment, cluster):
    database = cluster.database(gate.SCRIPT)
    with pooled(database.new_role("grant select on gate to {role}"), query_wait_timeout=1) as [login]:
        tenant = deployment.tenant()
        tenant.add_database(Database("main", login.url))
        caller = tenant.caller()
        with ThreadPoolExecutor() as threads, gate.Gate(database) as closed:
            threads.submit(caller.rows, gate.STATEMENT)
            closed.wait_for(1)
            failure = caller.fail("query", statement="select 1")
    assert "query_wait_timeout" in failure["message"]
    assert "pooler" in failure["hint"]


def test_a_standby_says_what_it_cannot_know_and_when_to_retry(deployment):
    with Cluster() as primary:
        database = primary.database(f"{gate.SCRIPT}; analyze")
        reader = database.new_role("grant select on gate to {role}")
        with primary.copy(standby=True, max_standby_streaming_delay=0) as standby, ThreadPoolExecutor() as threads:
            tenant = deployment.tenant()
            tenant.add_database(Database("main", reader.on(standby).url))
            add_pack(tenant, "dba")
            caller = tenant.caller()
            [[_, dead_rows, *_, note]] = caller.call("dba_vacuum_health")["rows"]
            assert (dead_rows, "standby" in note) == (None, True)
            assert caller.call("dba_table_sizes")["rows"][0][-1] == 1

            answer = threads.submit(caller.fail, "query", statement="select pg_sleep(20) from gate")
            eventually(lambda: standby.superuser.fetch("select from pg_stat_activity where wait_event = 'PgSleep'"))
            database.execute("truncate gate")
            assert "conflict with recovery" in answer.result()["message"]
            assert "Try again" in answer.result()["hint"]
