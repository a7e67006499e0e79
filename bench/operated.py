"""A gateway whose tenants have every feature on, and which can have more replicas."""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import httpx2
import yaml

from app.core.codec import Json
from app.core.dsn import parse_dsn
from app.core.settings import Settings
from app.features.packs.file import PackFile
from app.manage import packs
from app.server.storage import ready_control
from app.store import members, tenants, tokens
from bench.client import http
from bench.managing import add_database, as_operator
from bench.postgres import Postgres
from bench.process import Usage, serving
from bench.servers.gatepost import Gatepost

COMMAND = (sys.executable, "-m", "app")
_LIMITS = {"actor_rate": 6_000_000, "tenant_rate": 6_000_000, "max_result_bytes": 16_000_000}
_WRITER = """create role {0}_writer login password 'writer';
             grant select, insert, update on all tables in schema public to {0}_writer"""


class Contents(NamedTuple):
    script: str
    pack: Json


class Operated(Gatepost):
    def add_full_tenants(self, postgres: Postgres, contents: Mapping[str, Contents]) -> dict[str, str]:
        """An admin's token for each. A tenant gets a database of its own name, a write role, a pack and tasks."""
        scripts = (
            f"create database {name};\n\\connect {name}\n{each.script};\n{_WRITER.format(name)};"
            for name, each in contents.items()
        )
        postgres.sql("postgres", "\n".join([*scripts, "checkpoint"]))
        return asyncio.run(self._register_fully(postgres, contents))

    def replica(self, port: int) -> AbstractContextManager[Usage]:
        def is_ready() -> bool:
            try:
                return http.get(f"http://127.0.0.1:{port}/readyz").is_success
            except httpx2.TransportError:
                return False

        return serving([*COMMAND, "serve", "--port", port], self.site.folder / "replica.log", is_ready, self._variables)

    async def _register_fully(self, postgres: Postgres, contents: Mapping[str, Contents]) -> dict[str, str]:
        settings = Settings.model_construct(database_url=self._database_url, secret_key=[self._secret_key])
        created = {}
        async with ready_control(settings) as control:
            for name, each in contents.items():
                tenant_id = await tenants.add(control, name)
                await tenants.change(control, tenant_id, limits=_LIMITS, tasks=True)
                url = postgres.admin_url(name)
                write_url = replace(parse_dsn(url), user=f"{name}_writer", password="writer").url
                await add_database(control, name, url, write_url, provision=True)
                await packs.put(as_operator(control), [name], PackFile(name, yaml.safe_dump(each.pack).encode()))
                await members.add(control, tenant_id, "agent", "admin")
                created[name] = await tokens.create(control, tenant_id, "agent")
        return created
