import json
import socket
import sys

import pytest

from app.core.settings import Settings
from app.server.doctor.gateway import check_gateway
from app.server.doctor.settings import check_settings
from app.server.doctor.storage import check_storage
from tests.support.nginx import nginx
from tests.support.pgbouncer import pooled
from tests.support.tools import run


def collect(findings):
    async def drain():
        return [finding async for finding in findings]

    return run(drain())


def only_problem(findings):
    [problem] = [finding for finding in collect(findings) if finding.status == "problem"]
    return f"{problem.subject}: {problem.message} {problem.fix}"


def storage_of(deployment, **changes):
    fields = {"database_url": deployment.database.url, "secret_key": [deployment.secret_key]} | changes
    return check_storage(Settings(**fields, _env_file=None))


def test_a_sound_set_up_passes_and_no_secret_is_printed(own_deployment):
    own_deployment.serve()
    tenant = own_deployment.tenant("create table t ()")
    caller = tenant.caller("ann")
    done = own_deployment.cli("doctor", "--url", caller.url, "--token", "-", stdin=caller.token)
    for line in (f"ok       {tenant.name}/main: ", f"as ann of {tenant.name}.", "A query on main works."):
        assert line in done.stdout
    assert "Problems: 0." in done.stderr
    assert not any(secret in done.stdout for secret in (caller.token, own_deployment.secret_key, "test-password"))


@pytest.mark.parametrize("name", ["GATEPOST_SECRET_KEY", "GATEPOST_OTEL_ENDPOINT"])
def test_a_bad_setting_is_named_but_not_quoted(deployment, name):
    done = deployment.cli("doctor", "--json", check=False, **{name: "hunter2"})
    finding = json.loads(done.stdout)
    assert (done.returncode, finding["status"]) == (1, "problem")
    assert finding["message"].startswith(f"{name} is not valid")
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("GATEPOST_PUBLIC_ULR", "https://mcp.example.com", "Did you mean GATEPOST_PUBLIC_URL?"),
        ("GATEPOST_PUBLIC_URL", "http://mcp.example.com", "terminates TLS"),
        ("GATEPOST_PUBLIC_URL", "https://mcp.example.com", "Set GATEPOST_TRUSTED_PROXIES"),
        ("GATEPOST_SECRET_KEY", f"{'a' * 32},{'b' * 32}", "key rotation"),
    ],
)
def test_doubtful_settings_get_advice(monkeypatch, tmp_path, name, value, advice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(f"{name}={value}\n")
    assert any(advice in (finding.fix or "") for finding in check_settings(Settings.load()))


def test_tracing_without_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    findings = check_settings(Settings(otel_endpoint="http://collector:4318", _env_file=None))
    assert any(finding.status == "problem" and "[otel]" in finding.fix for finding in findings)


def test_it_creates_no_private_database(tmp_path):
    [finding] = collect(check_storage(Settings(database_url=None, data_dir=tmp_path, _env_file=None)))
    assert "holds no private database" in finding.message
    assert not list(tmp_path.iterdir())


def test_faults_of_the_control_database(own_deployment, cluster):
    deployment, empty = own_deployment, cluster.database()
    deployment.tenant("")
    wrong_password = deployment.database.url.replace("test-password", "wrong")
    assert "password authentication failed" in only_problem(storage_of(deployment, database_url=wrong_password))
    assert "role that owns" in only_problem(storage_of(deployment, database_url=deployment.database.new_role().url))
    assert "GATEPOST_SECRET_KEY is required" in only_problem(storage_of(deployment, secret_key=[]))
    assert "cannot open" in only_problem(storage_of(deployment, secret_key=["k" * 32]))
    assert "gatepost migrate" in only_problem(storage_of(deployment, database_url=empty.url))
    assert empty.value("select count(*) from pg_stat_user_tables") == 0

    cluster.superuser.execute(f"alter database {deployment.database.name} set default_transaction_read_only = on")
    assert "at the primary" in only_problem(storage_of(deployment))


def test_a_pooler_in_transaction_mode(own_deployment, monkeypatch):
    monkeypatch.setattr("app.server.doctor.storage.NOTIFY_SECONDS", 0.2)
    with pooled(own_deployment.database) as [login]:
        # The second run meets the prepared statements that the first left behind.
        for _ in range(2):
            assert "in session mode" in only_problem(storage_of(own_deployment, database_url=login.url))


def test_one_broken_tenant_is_named_and_the_rest_are_still_checked(own_deployment, cluster):
    broken, sound = own_deployment.tenant(""), own_deployment.tenant("")
    cluster.superuser.execute(f"drop database {broken.database.name} with (force)")
    problem = only_problem(storage_of(own_deployment))
    assert problem.startswith(f"{broken.name}/main: ")
    assert f"gatepost db set {broken.name} main" in problem
    assert ("ok", f"{sound.name}/main") in [(each.status, each.subject) for each in collect(storage_of(own_deployment))]


@pytest.mark.parametrize(
    ("url", "token", "advice"),
    [
        ("http://{host}", "gp_" + "x" * 43, "does not know the token"),
        ("http://{host}/mcp", "${env:MCP_TOKEN}", "un-interpolated"),
        ("http://{host}/mcp", "Bearer gp_x", "only the token itself"),
        ("http://{host}/sse", None, "ends in /mcp"),
        ("https://{host}/mcp", None, "speaks plain HTTP"),
        ("{host}/mcp", None, "https://HOST/mcp"),
        ("http://{host}/mcp?token=secret", None, "no password or query"),
    ],
)
def test_faults_of_an_address_or_a_token(gateway, url, token, advice):
    assert advice in only_problem(check_gateway(url.format(host=f"127.0.0.1:{gateway.port}"), token))


def test_nothing_listening():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        assert "`gatepost serve` listens there" in only_problem(check_gateway(url, None))


def test_a_database_that_the_gateway_cannot_reach(deployment, cluster):
    tenant = deployment.tenant("")
    caller = tenant.caller()
    cluster.superuser.execute(f"drop database {tenant.database.name} with (force)")
    assert "A query on main fails." in only_problem(check_gateway(caller.url, caller.token))


def test_through_the_proxy_it_checks_the_certificate(deployment, gateway, monkeypatch):
    token = deployment.tenant().caller().token
    with nginx(gateway, gateway) as proxy:
        assert "SSL_CERT_FILE" in only_problem(check_gateway(proxy.mcp_url, token))
        monkeypatch.setenv("SSL_CERT_FILE", proxy.certificate)
        assert [finding.status for finding in collect(check_gateway(proxy.mcp_url, token))] == ["ok"]
