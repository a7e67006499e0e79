"""Nothing here connects to anything but this file's own loopback server."""

import json
import shlex
import ssl
import subprocess
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest

from app.identity import fetching
from app.identity.fetching import FetchFailed
from app.oauth import clients
from app.oauth.documents import fetch_document, is_public
from tests.oauth.flow import CALLBACK, Flow
from tests.support.tools import require, run


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        if self.path == "/slow":
            self.server.released.wait(10)
            return
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("location", "/client.json")
        self.end_headers()
        document = {
            "client_id": f"{self.server.url}/client.json",
            "client_name": "Documented" * (10_000 if self.path == "/large" else 1),
            "redirect_uris": [CALLBACK],
            "token_endpoint_auth_method": "private_key_jwt",
            "token_endpoint_auth_methods_supported": ["private_key_jwt", "none"],
        }
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    options = shlex.split("req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost")
    subprocess.run([require("openssl"), *options, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.seen, server.released = f"https://localhost:{server.server_port}", [], threading.Event()
        trust = ssl.create_default_context(cafile=certificate)
        server.fetch = partial(fetch_document, may_connect=lambda address: address.is_loopback, verify=trust)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def test_which_addresses_count_as_public():
    inside = "127.0.0.1 10.0.0.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1"
    inside += " ::1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert not any(is_public(ip_address(each)) for each in inside.split())
    assert all(is_public(ip_address(each)) for each in ("93.184.216.34", "2606:2800:220:1::1"))


async def test_a_private_address_is_never_contacted(server):
    with pytest.raises(FetchFailed, match="not on a public address"):
        await fetch_document(f"{server.url}/client.json")
    assert server.seen == []


@pytest.mark.parametrize(
    ("path", "cause"), [("/moved", "HTTP 302"), ("/large", "larger than"), ("/slow", "not answer")]
)
async def test_redirects_size_and_time_are_capped(server, monkeypatch, path, cause):
    monkeypatch.setattr(fetching, "FETCH_SECONDS", 1 if path == "/slow" else 5)
    with pytest.raises(FetchFailed, match=cause):
        await server.fetch(server.url + path)
    assert "/client.json" not in server.seen


async def test_a_port_that_does_not_exist_is_refused(server):
    with pytest.raises(FetchFailed, match="its port"):
        await server.fetch("https://localhost:99999/client.json")


def test_a_documented_client_signs_in(oauth, server, monkeypatch):
    monkeypatch.setattr(clients, "fetch_document", server.fetch)
    with pytest.raises(clients.OAuthError, match="not its own address"):
        run(clients.current(oauth.control, f"{server.url}/impostor.json"))
    client = run(clients.current(oauth.control, f"{server.url}/client.json"))
    tenant = oauth.tenant()
    flow = Flow(oauth, tenant, tenant.caller().token)
    flow.client = {"client_id": client.id}
    assert "Published by</dt><dd>localhost" in flow.visitor.text(flow.path())
    assert flow.caller(flow.complete()).call("whoami")["tenant"] == tenant.name
