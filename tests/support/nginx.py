"""A real nginx on loopback, running deploy/nginx.conf with only its addresses and paths filled in."""

import shutil
import socket
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

from tests.support.postgres import unprivileged_folder
from tests.support.tools import ROOT, eventually, free_port, require


class Proxy(NamedTuple):
    mcp_url: str
    certificate: str


@contextmanager
def nginx(first, second):
    program, port, folder = require("nginx"), free_port(), unprivileged_folder()
    configuration = (ROOT / "deploy/nginx.conf").read_text()
    for shipped, local in {
        "/tmp/": f"{folder}/",
        "/etc/nginx/tls/": f"{folder}/",
        "gateway-1:8000": f"127.0.0.1:{first.port}",
        "gateway-2:8000": f"127.0.0.1:{second.port}",
        "listen 8443": f"listen 127.0.0.1:{port}",
    }.items():
        assert shipped in configuration
        configuration = configuration.replace(shipped, local)
    (folder / "nginx.conf").write_text(configuration)
    _make_certificate(folder)

    command = [program, "-e", "stderr", "-c", folder / "nginx.conf", "-g", "daemon off;"]
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield Proxy(f"https://127.0.0.1:{port}/mcp", str(folder / "cert.pem"))
        finally:
            process.terminate()
    shutil.rmtree(folder)


def _make_certificate(folder):
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 1"
    # The conformance suite's rebinding check connects to loopback, but verifies the certificate against its false Host.
    names = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:evil.example.com"
    command = [require("openssl"), "req", *options.split(), *names.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
