"""Bytebase's DBHub, read-only and with a row cap. It checks a fixed token, and keeps no durable audit."""

import secrets

from bench.client import Request, tool
from bench.postgres import DATA
from bench.servers.base import LOOKUP_DESCRIPTION, LOOKUP_NAME, LOOKUP_PARAMETER, LOOKUP_STATEMENT, Server, Site


class DBHub(Server):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.token = secrets.token_hex(32)
        config = site.folder / "dbhub.toml"
        config.write_text(f"""
            [[sources]]
            id = "{DATA}"
            dsn = "{site.postgres.reader_url()}"

            [[tools]]
            name = "execute_sql"
            source = "{DATA}"
            readonly = true
            max_rows = 1000

            [[tools]]
            name = "search_objects"
            source = "{DATA}"

            [[tools]]
            name = "{LOOKUP_NAME}"
            source = "{DATA}"
            description = "{LOOKUP_DESCRIPTION}"
            statement = "{LOOKUP_STATEMENT}"
            readonly = true
            parameters = [{{ {", ".join(f'{key} = "{value}"' for key, value in LOOKUP_PARAMETER.items())} }}]
        """)
        address = ["--transport", "http", "--host", "127.0.0.1", "--port", str(self.port)]
        self._launch(["dbhub", "--config", config, *address, "--auth-token", self.token], {"NODE_ENV": "production"})

    def query(self, statement: str, rows: int) -> Request:
        return tool("execute_sql", sql=statement)

    def schema(self) -> Request:
        return tool("search_objects", object_type="table", schema="public", detail_level="full")
