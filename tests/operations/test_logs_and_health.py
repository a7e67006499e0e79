import json
import subprocess
import sys

import pytest

from tests.support.client import Caller, http, message
from tests.support.deployment import clean_environment
from tests.support.tools import eventually


def run_with_logging(code, **options):
    setup = "import logging; from app.core.log import configure_logging, log; configure_logging('info')"
    command = [sys.executable, "-c", f"{setup}\n{code}"]
    return subprocess.run(command, env=clean_environment(), text=True, check=True, stdout=subprocess.PIPE, **options)


def test_one_request_id_joins_the_reply_the_log_and_the_audit_record(deployment, gateway):
    tenant = deployment.tenant("")
    caller = tenant.caller("ann")
    reply = caller.post(message("tools/call", name="query", arguments={"statement": "select 'private' || 'row'"}))
    request_id = reply.headers["x-request-id"]

    line = gateway.logged(request_id)
    expected = {"event": "call", "tenant": tenant.name, "actor": "ann", "tool": "query", "outcome": "ok"}
    assert line.items() >= expected.items()
    assert line["time"].endswith("Z")
    assert tenant.audit("request_id") == [(request_id,)]
    assert not any(text in gateway.log.read_text() for text in (caller.token, "'private'", "privaterow"))


def test_a_refused_token_is_logged_without_the_token(gateway):
    token = "gp_" + "x" * 43
    request_id = Caller(gateway.mcp_url, token).post(message("ping")).headers["x-request-id"]
    line = gateway.logged(request_id)
    assert (line["event"], line["reason"]) == ("authentication failed", "unknown")
    assert token not in gateway.log.read_text()


def test_odd_text_and_odd_levels_still_make_json_lines():
    code = r"log.error('half', text='\ud83d'); logging.log(35, 'two\nlines'); import warnings; warnings.warn('old')"
    half, library, warning = map(json.loads, run_with_logging(code, stderr=subprocess.PIPE).stderr.splitlines())
    assert half["text"] == "\ud83d"
    assert (library["event"], library["level"]) == ("two\nlines", "warning")
    assert "UserWarning: old" in warning["event"]


def test_a_log_that_cannot_be_written_fails_nothing():
    code = "import os; os.close(2); log.info('lost'); print('went on', flush=True); os._exit(0)"
    assert run_with_logging(code).stdout == "went on\n"


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_need_no_token_and_skip_the_host_check(gateway, path):
    by_pod_address = {"host": "10.1.2.3:8000"}
    assert eventually(lambda: http.get(gateway.url + path, headers=by_pod_address).json() == {"status": "ok"})
    assert http.post(gateway.mcp_url, headers=by_pod_address).status_code == 421


def test_without_its_control_database_a_gateway_is_alive_and_not_ready(own_deployment, cluster):
    gateway, name = own_deployment.serve(), own_deployment.database.name
    cluster.superuser.execute(f"alter database {name} allow_connections false")
    cluster.superuser.fetch("select pg_terminate_backend(pid) from pg_stat_activity where datname = $1", name)
    eventually(lambda: http.get(f"{gateway.url}/readyz").status_code == 503)
    assert http.get(f"{gateway.url}/healthz").status_code == 200
    eventually(lambda: "control database lost" in gateway.log.read_text())

    cluster.superuser.execute(f"alter database {name} allow_connections true")
    eventually(lambda: http.get(f"{gateway.url}/readyz").is_success)
    eventually(lambda: "control database is back" in gateway.log.read_text())
