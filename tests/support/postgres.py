"""A real PostgreSQL on loopback."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import asyncpg
import pytest

from app.server.private_postgres import find_binaries
from tests.support.tools import TOOLS, free_port, require, run

PASSWORD = "test-password"
# Where scripts/install-tools puts each version: for root, a place that the server's own user can enter.
SERVERS = Path("/opt/gatepost-test-postgres") if os.geteuid() == 0 else TOOLS / "postgres-versions"
AS_UNPRIVILEGED = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


@cache
def binaries():
    """Those of the version in TEST_POSTGRES, or else of whichever is installed."""
    wanted = os.environ.get("TEST_POSTGRES")
    if wanted and (SERVERS / wanted).is_dir():
        return SERVERS / wanted / "bin"
    return find_binaries(int(wanted) if wanted else None)


def unprivileged_folder():
    """A new folder that a server which refuses root can use. The caller removes it."""
    folder = Path(tempfile.mkdtemp(prefix="gatepost-test-", dir="/tmp"))
    if AS_UNPRIVILEGED:
        shutil.chown(folder, "nobody")
    return folder


def self_signed(folder, name, address="127.0.0.1"):
    options = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -addext subjectAltName=IP:{address}"
    command = [require("openssl"), *options.split(), "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", name]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, **AS_UNPRIVILEGED)
    return folder / name


@dataclass(frozen=True)
class Login:
    """One role in one database."""

    port: int
    name: str
    user: str = "postgres"

    @property
    def url(self):
        return f"postgresql://{self.user}:{PASSWORD}@127.0.0.1:{self.port}/{self.name}"

    def on(self, cluster):
        """The same login, on a copy of its server."""
        return replace(self, port=cluster.port)

    def execute(self, script):
        self._with_connection(lambda connection: connection.execute(script))

    def load(self, path):
        """Run a file with psql, which a dump's COPY data needs."""
        command = [binaries() / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", path, self.url]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def fetch(self, sql, *arguments):
        return [tuple(row) for row in self._with_connection(lambda connection: connection.fetch(sql, *arguments))]

    def value(self, sql, *arguments):
        return self.fetch(sql, *arguments)[0][0]

    def new_role(self, script="", attributes=""):
        """A new login to the same database. `{role}` in the script stands for it."""
        role = f"role_{secrets.token_hex(4)}"
        self.execute(f"create role {role} login password '{PASSWORD}' {attributes}; {script.replace('{role}', role)}")
        return replace(self, user=role)

    def new_owner(self):
        """Like a managed database's default login: it owns the database and makes roles, and is no superuser."""
        owner = self.new_role(f"alter database {self.name} owner to {{role}}", "createrole createdb")
        if self.value("select current_setting('server_version_num')::int < 150000"):
            self.execute(f"alter schema public owner to {owner.user}")
        return owner

    def _with_connection(self, work):
        async def connected():
            connection = await asyncpg.connect(self.url)
            try:
                return await work(connection)
            finally:
                await connection.close()

        return run(connected())


class Cluster:
    def __init__(self, **settings):
        self.port = free_port()
        self.folder = unprivileged_folder()
        self.data = self.folder / "data"
        self.superuser = Login(self.port, "postgres")
        self.settings = {"fsync": "off", "max_connections": 300, "unix_socket_directories": self.folder, **settings}

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        options = ["-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"]
        self._run("initdb", *options, "--pwfile", self.folder / "password")
        self.start()
        return self

    def __exit__(self, *_):
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, **self.settings}
        options = " ".join(f"--{name}={value}" for name, value in settings.items())
        self._run("pg_ctl", "start", "-l", self.folder / "log", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-m", mode)

    @property
    def version(self):
        return int((self.data / "PG_VERSION").read_text())

    def since(self, version):
        """Skips the test on an older server."""
        if self.version < version:
            pytest.skip(f"it needs PostgreSQL {version}: run scripts/test-versions")

    @contextmanager
    def copy(self, *, standby=False, **settings):
        """A second server from a base backup: a standby, or a restored copy that goes its own way."""
        other = Cluster(**settings)
        self._run("pg_basebackup", "-d", self.superuser.url, "-c", "fast", "-N", *["-R"] * standby, data=other.data)
        try:
            other.start()
            yield other
        finally:
            other.__exit__()

    def database(self, script="", options=""):
        """The superuser's login to a new database."""
        login = Login(self.port, f"db_{secrets.token_hex(4)}")
        self.superuser.execute(f"create database {login.name} {options}")
        if script:
            login.execute(script)
        return login

    def _run(self, program, *arguments, data=None):
        command = [binaries() / program, "-D", data or self.data, *arguments]
        subprocess.run(command, check=True, cwd="/", stdout=subprocess.DEVNULL, **AS_UNPRIVILEGED)
