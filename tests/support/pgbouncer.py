"""A real PgBouncer in transaction mode, with one server connection for each login, so that clients must share it."""

import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import replace

from tests.support.postgres import AS_UNPRIVILEGED, PASSWORD, unprivileged_folder
from tests.support.tools import eventually, free_port, require

_CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
default_pool_size = 1
auth_type = scram-sha-256
auth_file = users.txt
"""


@contextmanager
def pooled(*logins, **settings):
    """The same logins, by way of PgBouncer."""
    program, folder, port = require("pgbouncer"), unprivileged_folder(), free_port()
    (folder / "users.txt").write_text("".join(f'"{login.user}" "{PASSWORD}"\n' for login in logins))
    more = "".join(f"{name} = {value}\n" for name, value in settings.items())
    (folder / "pgbouncer.ini").write_text(_CONFIGURATION.format(server_port=logins[0].port, port=port) + more)
    process = subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, **AS_UNPRIVILEGED)
    try:
        eventually(lambda: _is_listening(port))
        yield [replace(login, port=port) for login in logins]
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
