import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import gate
from tests.support.client import Caller, http, message
from tests.support.deployment import Deployment
from tests.support.nginx import is_listening
from tests.support.tools import eventually

TOKEN = "scraper-token"


@pytest.fixture(scope="module")
def workers(cluster, tmp_path_factory):
    """A deployment with one gateway of two workers."""
    with Deployment(cluster, tmp_path_factory.mktemp("workers")) as deployment:
        deployment.serve("--workers", "2", GATEPOST_METRICS_TOKEN=TOKEN)
        yield deployment


def worker_pids(gateway):
    children = Path(f"/proc/{gateway.process.pid}/task/{gateway.process.pid}/children")
    if not children.exists():
        pytest.skip("finding a process's children needs Linux's /proc")
    pids = map(int, children.read_text().split())
    return [pid for pid in pids if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


@contextmanager
def paused(pid):
    """Leaves every new connection to the other worker."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def total(gateway, name, **labels):
    text = http.get(f"{gateway.url}/metrics", headers={"authorization": f"Bearer {TOKEN}"}).raise_for_status().text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(sample.value for sample in samples if sample.name == name and sample.labels.items() >= labels.items())


def test_metrics_are_off_by_default(gateway):
    assert http.get(f"{gateway.url}/metrics").status_code == 404


def test_only_the_metrics_token_reads_them(workers):
    admin = workers.tenant().caller(role="admin")
    for headers in ({}, admin.headers, {"authorization": f"Bearer {TOKEN}x"}):
        assert http.get(f"{workers.gateways[0].url}/metrics", headers=headers).status_code == 401


def test_each_worker_reports_the_calls_of_all(workers):
    gateway, tenant = workers.gateways[0], workers.tenant()
    caller, before = tenant.caller(), total(gateway, "gatepost_call_seconds_count", method="tools/call")
    for pid in worker_pids(gateway):
        with paused(pid):
            for _ in range(3):
                caller.call("whoami")
    for pid in worker_pids(gateway):
        with paused(pid):
            assert total(gateway, "gatepost_calls_total", tenant=tenant.name, outcome="ok") == 6
            assert total(gateway, "gatepost_call_seconds_count", method="tools/call") == before + 6


def test_a_client_cannot_mint_labels(workers):
    gateway, tenant = workers.gateways[0], workers.tenant()
    tenant.caller().rpc("made/up")
    Caller(gateway.mcp_url, "made-up").post(message("ping"))
    assert total(gateway, "gatepost_calls_total", tenant=tenant.name, method="other") == 1
    assert total(gateway, "gatepost_auth_failures_total", reason="malformed") == 1


def test_a_dead_worker_is_replaced_and_keeps_its_counts_but_not_its_gauges(workers):
    gateway, tenant = workers.gateways[0], workers.tenant(gate.SCRIPT)
    caller, (victim, other) = tenant.caller(), worker_pids(gateway)
    with ThreadPoolExecutor() as background, gate.Gate(tenant.database) as lock:
        with paused(other):
            caller.call("whoami")
            background.submit(caller.rows, gate.STATEMENT)
            lock.wait_for(1)
        eventually(lambda: total(gateway, "gatepost_tenant_connections", state="busy") == 1)
        assert total(gateway, "gatepost_open_requests") == 1

        os.kill(victim, signal.SIGKILL)
        eventually(lambda: "worker died" in gateway.log.read_text(), 60)
        eventually(lambda: total(gateway, "gatepost_tenant_connections", state="busy") == 0)
    assert total(gateway, "gatepost_open_requests") == 0
    assert total(gateway, "gatepost_calls_total", tenant=tenant.name) == 1
    assert len(set(worker_pids(gateway)) - {victim}) == 2


def test_workers_give_up_the_port_when_their_supervisor_is_killed(own_deployment, tmp_path):
    gateway = own_deployment.serve("--workers", "2", TMPDIR=tmp_path)
    gateway.kill()
    assert eventually(lambda: not is_listening(gateway.port), 60)
