"""Each way of logging in, and never with less than the connection string asks for."""

import shutil
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from urllib.parse import quote

import pytest

from app.core.dsn import parse_dsn
from app.core.errors import Failure
from app.core.model import Database
from app.postgres.provision.session import Session
from tests.support.postgres import PASSWORD, Cluster, self_signed, unprivileged_folder
from tests.support.tools import run

REMOTE = "127.0.0.2"
BOUND = "sslmode=require&channel_binding=require"


@pytest.fixture(scope="module")
def server():
    folder = unprivileged_folder()
    certificate, rules = self_signed(folder, "server", REMOTE), folder / "pg_hba.conf"
    methods = "".join(f"host all by_{method} all {method}\n" for method in ("trust", "password", "md5"))
    rules.write_text(f"{methods}host all all all scram-sha-256\n")
    tls = {"ssl": "on", "ssl_cert_file": certificate, "ssl_key_file": f"{certificate}.key"}
    with Cluster(listen_addresses=f"127.0.0.1,{REMOTE}", hba_file=rules, **tls) as cluster:
        cluster.certificate, cluster.other_certificate = certificate, self_signed(folder, "other")
        cluster.superuser.execute(
            f"""create user by_trust; create user by_password password '{PASSWORD}';
                set password_encryption = md5; create user by_md5 password '{PASSWORD}'"""
        )
        yield cluster
    shutil.rmtree(folder)


def user_of(url):
    async def ask():
        async with await Session.open(parse_dsn(url)) as session:
            return await session.value("select current_user")

    return run(ask())


@contextmanager
def intercepted(server):
    """The port of somebody in between, who has a certificate of their own and passes everything on."""
    facing_client, facing_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl._create_unverified_context()
    facing_client.load_cert_chain(server.other_certificate, f"{server.other_certificate}.key")

    def relay():
        with listener.accept()[0] as plain_client, socket.create_connection(("127.0.0.1", server.port)) as plain_server:
            plain_server.sendall(plain_client.recv(8))
            plain_client.sendall(plain_server.recv(1))
            with (
                facing_client.wrap_socket(plain_client, server_side=True) as client,
                facing_server.wrap_socket(plain_server) as upstream,
                suppress(OSError),
            ):
                while request := client.recv(65536):
                    upstream.sendall(request)
                    client.sendall(upstream.recv(65536))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=relay)).start()
        yield listener.getsockname()[1]
        thread.join()


@pytest.mark.parametrize("user", ["by_trust", "by_password", "by_md5"])
def test_other_methods_work_and_cannot_bind(server, user):
    url = replace(server.superuser, user=user).url
    assert user_of(url) == user
    with pytest.raises(Failure, match="needs SCRAM over TLS"):
        user_of(f"{url}?{BOUND}")


@pytest.mark.parametrize("password", ["pä\u00a0ss\u00adⅨ", "tab\tⅨ", "אa\u00a0", "😀Ⅸ"])
def test_a_password_is_normalized_as_the_server_does(server, password):
    login = server.superuser.new_role(f"alter role {{role}} password '{password}'")
    assert user_of(login.url.replace(PASSWORD, quote(password))) == login.user


def test_channel_binding_is_enforced(deployment, server):
    tenant = deployment.tenant()
    tenant.add_database(Database("main", f"{server.database().url}?{BOUND}"), provision=True)
    assert tenant.caller().rows("select 1") == [[1]]
    assert parse_dsn(tenant.snapshot().databases[0].url).channel_binding == "require"
    with pytest.raises(Failure, match="needs SCRAM over TLS"):
        user_of(f"{server.superuser.url}?sslmode=disable&channel_binding=require")
    with intercepted(server) as port, pytest.raises(Failure, match="channel binding check failed"):
        user_of(f"{replace(server.superuser, port=port).url}?{BOUND}")


def test_a_remote_server_is_verified_unless_the_operator_chooses_less(deployment, server):
    url = server.database().url.replace("127.0.0.1", REMOTE)
    with pytest.raises(Failure, match=r"not accepted.*sslrootcert=FILE.*sslmode=require.*sslmode=disable"):
        deployment.tenant().add_database(Database("main", url), provision=True)
    for query, mode in ((f"sslrootcert={server.certificate}", "verify-full"), ("sslmode=prefer", "prefer")):
        tenant = deployment.tenant()
        tenant.add_database(Database("main", f"{url}?{query}"), provision=True)
        deployment.cli("db", "set", tenant.name, "main", "--schema", "public")
        assert parse_dsn(tenant.snapshot().databases[0].url).sslmode == mode
        assert tenant.caller().rows("select 1") == [[1]]
