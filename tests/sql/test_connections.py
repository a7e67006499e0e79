import shutil
from dataclasses import replace

import pytest

from app.core.errors import Failure
from app.core.model import Database
from tests.support import gate
from tests.support.pgbouncer import pooled
from tests.support.postgres import PASSWORD, Cluster, self_signed, unprivileged_folder
from tests.support.relay import relayed
from tests.support.streams import Peer

STARTUP = b"\0\3\0\0"
USES_TLS = "select ssl from pg_stat_ssl where pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def server():
    """A server of this module's own, which speaks TLS and may be restarted."""
    folder = unprivileged_folder()
    certificate = self_signed(folder, "server")
    with Cluster(ssl="on", ssl_cert_file=certificate, ssl_key_file=f"{certificate}.key") as cluster:
        cluster.certificate, cluster.other_certificate = certificate, self_signed(folder, "other")
        yield cluster
    shutil.rmtree(folder)


def routing_by(suffix):
    """As Supabase's pooler does: a login needs the suffix, which the server never sees."""

    def route(data):
        if data[4:8] != STARTUP:
            return data
        body = data[4:].replace(suffix + b"\0", b"\0")
        return (len(body) + 4).to_bytes(4) + body if suffix in data else None

    return route


def caller_of(deployment, url, **limits):
    tenant = deployment.tenant(**limits)
    tenant.add_database(Database("main", url))
    return tenant.caller()


@pytest.mark.parametrize("options", ["", "sslmode=require", "sslmode=verify-full&sslrootcert={}", "sslmode=disable"])
def test_tls(deployment, server, options):
    caller = caller_of(deployment, f"{server.superuser.new_role().url}?{options.format(server.certificate)}")
    assert caller.rows(USES_TLS) == [["disable" not in options]]
    assert caller.call("query", statement="select repeat('x', 3000000) from generate_series(1, 9)")["truncated"]
    assert caller.rows("select 1") == [[1]]


def test_a_server_that_cannot_be_trusted_is_refused(deployment, cluster, server):
    url = server.superuser.new_role().url
    for dsn, reason in [
        (f"{url}?sslmode=verify-full&sslrootcert={server.other_certificate}", "certificate was not accepted"),
        (f"{url}?sslrootcert=system", "certificate was not accepted"),
        (f"{url.replace('127.0.0.1', 'localhost')}?sslmode=verify-full&sslrootcert={server.certificate}", "mismatch"),
        (f"{url}?sslmode=verify-ca&sslrootcert={server.folder}/missing", "cannot be loaded"),
        (f"{cluster.superuser.new_role().url}?sslmode=require", "rejected SSL"),
    ]:
        with pytest.raises(Failure, match=reason) as raised:
            caller_of(deployment, dsn)
        assert PASSWORD not in str(raised.value)


def test_the_next_read_succeeds_after_a_restart_or_a_dropped_connection(deployment, server):
    caller = caller_of(deployment, server.superuser.new_role().url)
    [[pid]] = caller.rows("select pg_backend_pid()")
    server.superuser.fetch("select pg_terminate_backend($1)", pid)
    assert caller.rows("select pg_backend_pid()") != [[pid]]
    server.stop("immediate")
    try:
        assert caller.fail("query", statement="select 1")["error"] == "database_unavailable"
    finally:
        server.start()
    assert caller.rows("select 1") == [[1]]


def test_a_connection_that_died_while_idle_makes_room_for_another(deployment):
    tenant = deployment.tenant("", connections=1)
    caller = tenant.caller()
    for _ in range(3):
        [[pid]] = caller.rows("select pg_backend_pid()")
        assert tenant.database.value("select pg_terminate_backend($1, 5000)", pid)
    assert caller.rows("select 1") == [[1]]


def test_a_tenant_inherits_nothing_from_the_gateways_environment(deployment, server, tmp_path):
    login, tenant = server.superuser.new_role(), deployment.tenant()
    (tmp_path / ".postgresql").mkdir()
    shutil.copy(server.certificate, tmp_path / ".postgresql/root.crt")
    (tmp_path / ".pgpass").write_text(f"*:*:*:*:{PASSWORD}\n")
    (tmp_path / ".pgpass").chmod(0o600)
    (tmp_path / ".pg_service.conf").write_text(f"[own]\npassword={PASSWORD}\n")
    environment = {"HOME": tmp_path, "PGPASSWORD": PASSWORD, "PGSERVICE": "own", "PGSSLROOTCERT": server.certificate}
    for url, reason in [
        (login.url.replace(f":{PASSWORD}", ""), "password"),
        (f"{login.url}?sslmode=verify-full", "certificate was not accepted"),
    ]:
        assert reason in deployment.cli("db", "add", tenant.name, "x", "--url", url, check=False, **environment).stderr


def test_reads_through_pgbouncer(deployment, cluster):
    database = cluster.database(gate.SCRIPT)
    login = database.new_role("grant select on gate to {role}; alter role {role} set timezone = 'Asia/Tokyo'")
    with pooled(login) as [bounced]:
        tenant = deployment.tenant(timeout=20)
        tenant.add_database(Database("main", bounced.url))
        caller = tenant.caller()
        for _ in range(2):
            assert caller.rows("select to_timestamp(0), $1::int[]", [1]) == [["1970-01-01 09:00:00+09", "{1}"]]
            assert caller.fail("query", statement="select 1 / 0")["sqlstate"] == "22012"
            assert caller.call("query", statement="select repeat('x', 3000000) from generate_series(1, 9)")["truncated"]
            assert "gate" in caller.call("describe_schema")

        peer = Peer(caller)
        request = peer.call("query", statement=gate.STATEMENT)
        request["params"]["_meta"] = {"progressToken": 1}
        with gate.Gate(database) as closed:
            with peer.stream(request):
                closed.wait_for(1)
            closed.wait_for(0)
        assert caller.rows(gate.STATEMENT) == [[1]]
        left = "select current_setting('timezone'), current_setting('statement_timeout')"
        assert bounced.fetch(left) == [("Asia/Tokyo", "0")]


def test_provisioning_keeps_a_poolers_suffix_on_the_user_name(deployment, cluster):
    database, tenant = cluster.database(gate.SCRIPT), deployment.tenant()
    with relayed(replace(database, user="postgres.project"), routing_by(b".project")) as login:
        tenant.add_database(Database("main", login.url), provision=True)
        assert tenant.caller().rows(gate.STATEMENT) == [[1]]
