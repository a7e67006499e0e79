"""Running a server and attaching it to a tenant."""

import socket
import subprocess
from contextlib import contextmanager

from app.manage import upstreams
from app.manage.specs import UpstreamSpec
from tests.support.tools import eventually, run


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def listening(port, command, **options):
    with subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL, **options) as process:
        try:
            eventually(lambda: process.poll() is not None or _is_listening(port), 60)
            assert process.poll() is None
            yield process
        finally:
            process.kill()


def attach(tenant, url, name="up", *, allowed_tools=(), least_role=None, **options):
    spec = UpstreamSpec(url=url, tools=allowed_tools, role=least_role, **options)
    return run(upstreams.put(tenant.deployment.manager, tenant.name, name, spec))
