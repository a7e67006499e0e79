"""A real PostgreSQL on loopback."""

import os
import secrets
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import asyncpg

from app.server.private_postgres import find_binaries
from tests.support.tools import free_port, run

PASSWORD = "test-password"
AS_UNPRIVILEGED = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


def unprivileged_folder():
    """A new folder that a server which refuses root can use. The caller removes it."""
    folder = Path(tempfile.mkdtemp(prefix="gatepost-test-", dir="/tmp"))
    if AS_UNPRIVILEGED:
        shutil.chown(folder, "nobody")
    return folder


@dataclass(frozen=True)
class Login:
    """One role in one database."""

    port: int
    name: str
    user: str = "postgres"

    @property
    def url(self):
        return f"postgresql://{self.user}:{PASSWORD}@127.0.0.1:{self.port}/{self.name}"

    def execute(self, script):
        self._with_connection(lambda connection: connection.execute(script))

    def load(self, path):
        """Run a file with psql, which a dump's COPY data needs."""
        command = [find_binaries() / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", path, self.url]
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

    def database(self, script=""):
        """The superuser's login to a new database."""
        login = Login(self.port, f"db_{secrets.token_hex(4)}")
        self.superuser.execute(f"create database {login.name}")
        if script:
            login.execute(script)
        return login

    def _run(self, program, *arguments):
        command = [find_binaries() / program, "-D", self.data, *arguments]
        subprocess.run(command, check=True, cwd="/", stdout=subprocess.DEVNULL, **AS_UNPRIVILEGED)
