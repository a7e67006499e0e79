"""The PostgreSQL that every server reads from: on loopback TCP, and durable as by default."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.server.private_postgres import find_binaries
from bench.process import BenchError, Usage, free_port, run, serving

DATA, CONTROL = "shop", "control"
PEER_LOGIN = "peer"
"""Both its name and its password. It can only read the synthetic data."""


@dataclass(frozen=True)
class Postgres:
    port: int
    password: str
    usage: Usage

    def admin_url(self, database: str) -> str:
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/{database}?sslmode=disable"

    def reader_url(self, login: str = PEER_LOGIN) -> str:
        return f"postgresql://{login}:{PEER_LOGIN}@127.0.0.1:{self.port}/{DATA}?sslmode=disable"

    def sql(self, database: str, script: str) -> str:
        options = ["-XqAt", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres"]
        return run([find_binaries() / "psql", *options, database], {"PGPASSWORD": self.password}, input=script)


@contextmanager
def start(folder: Path) -> Iterator[Postgres]:
    binaries, port, password = find_binaries(), free_port(), secrets.token_hex(16)
    data, password_file = folder / "postgres", folder / "password"
    password_file.write_text(password)
    user: dict[str, Any] = {}
    if os.geteuid() == 0:  # PostgreSQL refuses root.
        user = {"user": "nobody", "extra_groups": []}
        for path in (folder, password_file):
            shutil.chown(path, "nobody")
    options = ["-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", f"--pwfile={password_file}"]
    run([binaries / "initdb", "-D", data, "--no-sync", *options], cwd=folder, **user)

    def is_ready() -> bool:
        try:
            return bool(run([binaries / "pg_isready", "-h", "127.0.0.1", "-p", port]))
        except BenchError:
            return False

    settings = [f"--port={port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--max_connections=300"]
    with serving([binaries / "postgres", "-D", data, *settings], folder / "postgres.log", is_ready, **user) as usage:
        postgres = Postgres(port, password, usage)
        postgres.sql("postgres", f"create database {DATA}; create database {CONTROL};")
        # Vacuumed and flushed now, or that work would land in somebody's round.
        postgres.sql(DATA, f"{Path(__file__).with_name('data.sql').read_text('utf-8')}; vacuum analyze; checkpoint;")
        yield postgres
