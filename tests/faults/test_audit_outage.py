"""While calls cannot be audited nothing runs, everything says so, and service then resumes whole."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import gate
from tests.support.client import http, message
from tests.support.deployment import GATEPOST
from tests.support.tools import eventually
from tests.support.writable import writable_tenant

FULL_DISK = """
create function full_disk() returns trigger language plpgsql as $$ begin raise disk_full; end $$;
create trigger full_disk before insert on audit for each row execute function full_disk()
"""
PREVIEW = message("tools/call", name="execute", arguments={"statement": "insert into t default values"})


def set_read_only(deployment, value):
    name, server = deployment.database.name, deployment.cluster.superuser
    server.execute(f"alter database {name} set default_transaction_read_only = {value}")
    if value == "on":
        server.fetch("select pg_terminate_backend(pid) from pg_stat_activity where datname = $1", name)


@pytest.mark.parametrize("cause", ["read-only", "disk_full"])
def test_an_outage_shows_everywhere_and_leaves_no_trace_but_its_records(own_deployment, cause):
    deployment, gateway = own_deployment, own_deployment.serve(GATEPOST_METRICS_TOKEN="m")
    tenant = writable_tenant(deployment, "create table t (id serial)")
    tenant.set(tasks=True)
    caller = tenant.caller(role="writer")
    caller.call("whoami")

    if cause == "read-only":
        set_read_only(deployment, "on")
    else:
        deployment.database.execute(FULL_DISK)
    with ThreadPoolExecutor(6) as threads:
        eventually(lambda: caller.post(message("tools/call", name="list_tasks")).status_code == 503)
        assert {reply.status_code for reply in threads.map(caller.post, [PREVIEW] * 12)} == {503}
    assert tenant.database.value("select is_called from t_id_seq") is False
    assert http.get(f"{gateway.url}/readyz").status_code == 503
    eventually(
        lambda: "gatepost_ready 0" in http.get(f"{gateway.url}/metrics", headers={"authorization": "Bearer m"}).text
    )
    eventually(lambda: "control database lost" in gateway.log.read_text())
    doctor = eventually(lambda: "being refused by 1" in (done := deployment.cli("doctor", check=False)).stdout and done)
    assert (doctor.returncode, cause in doctor.stdout) == (1, True)
    assert "control database is back" not in gateway.log.read_text()

    if cause == "read-only":
        set_read_only(deployment, "off")
    else:
        deployment.database.execute("drop function full_disk cascade")
    eventually(lambda: http.get(f"{gateway.url}/readyz").is_success)
    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(lambda _: caller.call("create_task", title="A task")["task_id"], range(40)))) == 40
    eventually(lambda: "control database is back" in gateway.log.read_text())
    counted = "select coalesce(sum(count), 0) from audit where outcome = 'control_unavailable'"
    eventually(lambda: deployment.database.value(counted) >= 12)


def test_a_call_that_ran_as_the_outage_began_gets_its_record_afterwards(own_deployment):
    own_deployment.serve()
    tenant = writable_tenant(own_deployment, "create table t (id serial)")
    caller = tenant.caller(role="writer")
    own_deployment.database.execute(FULL_DISK)
    assert caller.post(PREVIEW).status_code == 503
    own_deployment.database.execute("drop function full_disk cascade")
    eventually(lambda: ("execute", "previewed") in tenant.audit())


def test_a_log_that_nobody_reads_stops_nothing(own_deployment, tmp_path):
    command = ["sh", "-c", f'exec "$@" 2<>{tmp_path}/unread', "sh", *GATEPOST, "serve"]
    subprocess.run(["mkfifo", tmp_path / "unread"], check=True)
    gateway, caller = own_deployment.serve(command=command), own_deployment.tenant().caller()
    for _ in range(20):
        assert len(caller.post([message("tools/call", name="whoami")] * 50).json()) == 50
    assert http.get(f"{gateway.url}/healthz").is_success
    assert gateway.stop() in {0, -15}


def test_a_call_that_outlasts_a_shutdown_gets_an_answer(own_deployment):
    hasty = "from app.transport import channel; channel.DRAIN_SECONDS = 1; from app.cli.main import main; main()"
    gateway = own_deployment.serve(command=(GATEPOST[0], "-c", hasty, "serve"))
    tenant = own_deployment.tenant(gate.SCRIPT)
    request = message("tools/call", name="query", arguments={"statement": gate.STATEMENT})
    with ThreadPoolExecutor() as threads, gate.Gate(tenant.database) as closed:
        answer = threads.submit(tenant.caller().post, request)
        closed.wait_for(1)
        gateway.stop()
    reply = answer.result().json()
    assert (reply["id"], "shutting down" in reply["error"]["message"]) == (request["id"], True)
    assert tenant.audit() == [("query", "cancelled")]
