"""Google's MCP Toolbox for Databases. It checks a JWT, and has no guard, row cap or audit."""

import yaml

from app.core.codec import Json
from bench.client import Request, tool
from bench.issuer import AUDIENCE, FakeIssuer
from bench.postgres import DATA, PEER_LOGIN
from bench.servers.base import LOOKUP_DESCRIPTION, LOOKUP_NAME, LOOKUP_PARAMETER, LOOKUP_STATEMENT, Server, Site


class Toolbox(Server):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        tokens = site.stack.enter_context(FakeIssuer())
        self.token = tokens.token("bench")
        login = {"database": DATA, "user": PEER_LOGIN, "password": PEER_LOGIN}
        source = {"type": "postgres", "host": "127.0.0.1", "port": site.postgres.port, **login}
        auth = {"type": "generic", "mcpEnabled": True, "authorizationServer": tokens.url, "audience": AUDIENCE}
        tools: dict[str, Json] = {
            "execute_sql": {"type": "postgres-execute-sql", "description": "Run one SQL statement."},
            "list_tables": {"type": "postgres-list-tables", "description": "List the tables in detail."},
            LOOKUP_NAME: {
                "type": "postgres-sql",
                "description": LOOKUP_DESCRIPTION,
                "statement": LOOKUP_STATEMENT,
                "parameters": [LOOKUP_PARAMETER],
            },
        }
        documents = [
            {"kind": "source", "name": DATA, **source},
            {"kind": "authService", "name": "jwt", **auth},
            *({"kind": "tool", "name": name, "source": DATA, **rest} for name, rest in tools.items()),
        ]
        config = site.folder / "toolbox.yaml"
        config.write_text(yaml.safe_dump_all(documents))
        address = ["-a", "127.0.0.1", "-p", str(self.port), "--toolbox-url", self.url]
        quiet = ["--disable-version-check", "--disable-reload", "--log-level", "WARN"]
        self._launch(["toolbox", "--config", config, *address, *quiet])

    def query(self, statement: str, rows: int) -> Request:
        return tool("execute_sql", sql=statement)

    def schema(self) -> Request:
        return tool("list_tables")
