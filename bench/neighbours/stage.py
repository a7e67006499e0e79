"""One input's own gateway, with a tenant on default limits and its neighbour."""

import asyncio
import os
import secrets
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from app.core.model import Database
from app.core.settings import Settings
from app.server.storage import ready_control
from app.store import databases, members, tenants, tokens
from app.store.control import Control
from bench.client import http
from bench.managing import add_database
from bench.neighbours.sender import Sender
from bench.postgres import Postgres
from bench.process import BenchError, free_port

TENANT = "noisy"


@dataclass
class Stage:
    postgres: Postgres
    control: Control
    control_name: str
    gateway: subprocess.Popen[bytes]
    sender: Sender
    neighbours_token: str
    scale: int
    remark: str = ""
    """What else was measured."""

    async def add_database(self, script: str = "", *, port: int | None = None) -> str:
        """Gives the tenant a new database, by way of `port` if that is given. Returns its name on the server."""
        name = f"noisy_{secrets.token_hex(4)}"
        await asyncio.to_thread(self.postgres.sql, "postgres", f"create database {name}")
        login = f"create role {name} login password 'noisy' in role pg_read_all_data"
        await asyncio.to_thread(self.postgres.sql, name, f"{login};\n{script}")
        url = f"postgresql://{name}:noisy@127.0.0.1:{port or self.postgres.port}/{name}?sslmode=disable"
        await self.register(Database("main", url))
        return name

    async def register(self, database: Database) -> None:
        """With none of the checks, which take long on a huge catalog and refuse a server that is wrong."""
        await databases.save(self.control, await tenants.find(self.control, TENANT), database, [database.url])

    async def limit(self, **limits: float) -> None:
        await tenants.change(self.control, await tenants.find(self.control, TENANT), limits=limits)


@asynccontextmanager
async def staged(postgres: Postgres, scale: int, *, reads_log: bool) -> AsyncIterator[Stage]:
    name, key, port = f"control_{secrets.token_hex(4)}", secrets.token_hex(32), free_port()
    postgres.sql("postgres", f"create database {name}")
    url = postgres.admin_url(name)
    async with ready_control(Settings.model_construct(database_url=url, secret_key=[key])) as control:
        noisy, quiet = await tenants.add(control, TENANT), await tenants.add(control, "quiet")
        await tenants.change(control, noisy, tasks=True)
        await tenants.change(control, quiet, limits={"actor_rate": 1_000_000, "tenant_rate": 1_000_000})
        await add_database(control, "quiet", postgres.reader_url())
        await members.add(control, quiet, "agent")
        await members.add(control, noisy, "agent", "admin")
        sender, token = (
            Sender(port, await tokens.create(control, noisy, "agent")),
            await tokens.create(control, quiet, "agent"),
        )
        with _serving(port, {"GATEPOST_DATABASE_URL": url, "GATEPOST_SECRET_KEY": key}, reads_log=reads_log) as gateway:
            yield Stage(postgres, control, name, gateway, sender, token, scale)


@contextmanager
def _serving(port: int, variables: Mapping[str, str], *, reads_log: bool) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "app", "serve", "--port", str(port)]
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(Path(__file__).parents[2]), **variables}
    log = subprocess.DEVNULL if reads_log else subprocess.PIPE
    with subprocess.Popen(command, env=environment, cwd="/", stdout=subprocess.DEVNULL, stderr=log) as gateway:
        try:
            while not is_ready(port):
                if gateway.poll() is not None:
                    raise BenchError("The gateway did not start.")
                time.sleep(0.05)
            yield gateway
        finally:
            gateway.kill()


def is_ready(port: int) -> bool:
    try:
        return http.get(f"http://127.0.0.1:{port}/readyz").is_success
    except httpx2.TransportError:
        return False
