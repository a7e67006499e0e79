"""The control database, or a tenant's, stops or hangs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from app.core.model import Database
from app.store import tokens
from tests.support import gate
from tests.support.client import http, message
from tests.support.deployment import Deployment
from tests.support.gate import Gate, frozen
from tests.support.postgres import Cluster
from tests.support.streams import Peer
from tests.support.tools import eventually, run


@pytest.fixture(scope="module")
def fragile():
    """A PostgreSQL that tests may stop. Each leaves it running."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def exposed(fragile, tmp_path_factory):
    """A gateway whose control database is the fragile one."""
    with Deployment(fragile, tmp_path_factory.mktemp("exposed")) as deployment:
        deployment.serve()
        yield deployment


@contextmanager
def stopped(cluster, mode):
    cluster.stop(mode)
    try:
        yield
    finally:
        cluster.start()


def hung(cluster):
    postmaster = int((cluster.data / "postmaster.pid").read_text().split()[0])
    return frozen(postmaster, *(pid for (pid,) in cluster.superuser.fetch("select pid from pg_stat_activity")))


def tenant_on(deployment, cluster, script="", **limits):
    tenant = deployment.tenant(**limits)
    tenant.database = cluster.database(script)
    tenant.add_database(Database("main", tenant.database.url), provision=True)
    return tenant


def assert_unavailable(reply):
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "2")
    assert "control database" in reply.json()["error"]["message"]


OUTAGES = {
    "restart": lambda cluster: stopped(cluster, "fast"),
    "crash": lambda cluster: stopped(cluster, "immediate"),
    "hang": hung,
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_calls_get_503_without_the_control_database_and_resume_with_it(exposed, fragile, cluster, traffic, outage):
    tenant, gateway = tenant_on(exposed, cluster, actor_rate=100_000), exposed.gateways[0]
    peer = Peer(tenant.caller())
    with traffic(peer) as calls, OUTAGES[outage](fragile):
        assert_unavailable(peer.post(peer.call("whoami")))
        eventually(lambda: http.get(f"{gateway.url}/readyz").status_code == 503)
        assert http.get(f"{gateway.url}/healthz").status_code == 200
    eventually(lambda: http.get(f"{gateway.url}/readyz").is_success)
    assert calls.statuses <= {200, 503}
    assert calls.broken == []
    calls.assert_answers_are_right_and_audited(tenant)
    assert "Traceback" not in gateway.log.read_text()


def test_a_result_that_cannot_be_audited_is_withheld(exposed, cluster):
    tenant = tenant_on(exposed, cluster, gate.SCRIPT)
    caller = tenant.caller()
    with ThreadPoolExecutor() as threads, Gate(tenant.database) as closed:
        reply = threads.submit(
            caller.post, message("tools/call", name="query", arguments={"statement": gate.STATEMENT})
        )
        closed.wait_for(1)
        with stopped(exposed.cluster, "fast"):
            closed.open()
            assert_unavailable(reply.result())


def test_a_token_revoked_while_the_gateway_was_cut_off_is_refused(exposed):
    tenant, gateway = exposed.tenant(), exposed.gateways[0]
    caller = tenant.caller()
    eventually(lambda: http.get(f"{gateway.url}/readyz").is_success)
    caller.call("whoami")
    with frozen(gateway.process.pid):
        with stopped(exposed.cluster, "fast"):
            pass
        run(tokens.revoke(tenant.control, caller.token))
    eventually(lambda: http.get(f"{gateway.url}/readyz").is_success)
    eventually(lambda: caller.post(message("ping")).status_code == 401)


def test_a_tenant_database_that_hangs_fails_only_its_own_calls_until_it_is_back(deployment, fragile):
    tenant = tenant_on(deployment, fragile, timeout=1, connections=2)
    caller, neighbour = tenant.caller(), deployment.tenant("").caller()
    assert caller.rows("select 1") == [[1]]
    with hung(fragile), ThreadPoolExecutor(4) as threads:
        calls = [threads.submit(caller.fail, "query", statement="select 1") for _ in range(4)]
        assert neighbour.rows("select 1") == [[1]]
        errors = sorted(call.result()["error"] for call in calls)
    assert errors == ["busy", "busy", "database_unavailable", "timeout"]
    eventually(lambda: caller.attempt("query", statement="select 1").get("rows") == [[1]])
    assert sorted(outcome for _, outcome in tenant.audit()[1:5]) == errors


def test_a_tenant_database_that_restarts_costs_no_call_afterwards(deployment, fragile):
    caller = tenant_on(deployment, fragile).caller()
    assert caller.rows("select 1") == [[1]]
    with stopped(fragile, "immediate"):
        assert caller.fail("query", statement="select 1")["error"] == "database_unavailable"
    assert caller.rows("select 1") == [[1]]
