"""Gatepost from this checkout, with authentication, the guard, limits and durable audit all on."""

import asyncio
import secrets
import sys
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import yaml

from app.core.codec import Json
from app.core.settings import Settings
from app.server.storage import ready_control
from app.store import members, tenants, tokens
from bench.client import Request, tool
from bench.managing import add_database
from bench.postgres import CONTROL, DATA, PEER_LOGIN
from bench.process import run
from bench.servers.base import LOOKUP_DESCRIPTION, LOOKUP_NAME, LOOKUP_PARAMETER, LOOKUP_STATEMENT, Server, Site

TENANT = "bench"
# High enough never to refuse a call, but not 0, which would skip the limiter.
_LIMITS = {"actor_rate": 6_000_000, "tenant_rate": 6_000_000, "max_result_bytes": 1_000_000}
_GATEPOST = (sys.executable, "-m", "app")


class Gatepost(Server):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._database_url = site.postgres.admin_url(CONTROL)
        self._secret_key = secrets.token_hex(32)
        self._variables = {
            "GATEPOST_DATABASE_URL": self._database_url,
            "GATEPOST_SECRET_KEY": self._secret_key,
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        self.token = self.provision_tenant(TENANT, DATA)
        self._launch([*_GATEPOST, "serve", "--port", self.port, "--workers", site.workers], self._variables)

    def query(self, statement: str, rows: int) -> Request:
        return tool("query", statement=statement, max_rows=rows)

    def schema(self) -> Request:
        return tool("describe_schema")

    def declare_lookup(self) -> None:
        lookup = {"name": LOOKUP_NAME, "description": LOOKUP_DESCRIPTION, "statement": LOOKUP_STATEMENT}
        self.add_pack(TENANT, {"name": "orders", "tools": [lookup | {"parameters": [LOOKUP_PARAMETER]}]})

    def audited_since(self, start: datetime) -> int:
        return int(
            self.site.postgres.sql(CONTROL, f"select count(*) from audit where time >= '{start}' and outcome = 'ok'")
        )

    def cli(self, *arguments: str | Path) -> str:
        return run([*_GATEPOST, *arguments], self._variables, cwd=self.site.folder)

    def add_pack(self, tenant: str, pack: Json) -> None:
        file = self.site.folder / f"{pack['name']}.yaml"
        file.write_text(yaml.safe_dump(pack))
        self.cli("pack", "add", tenant, file)

    def provision_tenant(self, name: str, database: str) -> str:
        """Returns a reader's token."""
        [token] = asyncio.run(self._register({name: self.site.postgres.admin_url(database)}, provision=True))
        return token

    def add_tenants(self, *names: str) -> list[str]:
        """A reader's token for each. Every tenant gets its own login and pool, to the same data.

        The logins inherit their rights, because a thousand grants on each table would slow PostgreSQL itself.
        """
        postgres = self.site.postgres
        roles = (f"""create role "{name}" login password '{PEER_LOGIN}' in role {PEER_LOGIN};""" for name in names)
        postgres.sql(DATA, "\n".join(roles))
        return asyncio.run(self._register({name: postgres.reader_url(name) for name in names}))

    async def _register(self, urls: Mapping[str, str], *, provision: bool = False) -> list[str]:
        # The functions behind the CLI, since a thousand tenants would take four thousand commands.
        settings = Settings.model_construct(database_url=self._database_url, secret_key=[self._secret_key])
        created = []
        async with ready_control(settings) as control:
            for name, url in urls.items():
                tenant_id = await tenants.add(control, name)
                await tenants.change(control, tenant_id, limits=_LIMITS)
                await add_database(control, name, url, provision=provision)
                await members.add(control, tenant_id, "agent")
                created.append(await tokens.create(control, tenant_id, "agent"))
        return created
