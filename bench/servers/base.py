"""What the benchmark needs of every server."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import httpx2

from bench.client import Request, http
from bench.postgres import Postgres
from bench.process import Command, Usage, free_port, serving

LOOKUP_NAME = "lookup_order"
LOOKUP_DESCRIPTION = "Look up an order by its ID."
LOOKUP_STATEMENT = "select * from orders where id = $1"
LOOKUP_PARAMETER = {"name": "id", "type": "integer", "description": "The order's ID."}


@dataclass(frozen=True)
class Site:
    """Where servers run. Whatever is put on the stack stops when the run ends."""

    folder: Path
    postgres: Postgres
    stack: ExitStack
    workers: int


class Server(ABC):
    token: str
    usage: Usage

    def __init__(self, site: Site) -> None:
        self.site = site
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    @abstractmethod
    def query(self, statement: str, rows: int) -> Request:
        """Ad-hoc SQL that returns this many rows."""

    @abstractmethod
    def schema(self) -> Request:
        """Every table with its columns, types and keys."""

    def declare_lookup(self) -> None:  # noqa: B027
        """Offer the declared tool, if the server's configuration does not already."""

    def audited_since(self, start: datetime) -> int | None:
        """How many successful calls have an audit record, or None if the server keeps none."""
        return None

    def _launch(self, command: Command, variables: Mapping[str, str] = {}) -> None:
        log = self.site.folder / f"{type(self).__name__}.log"
        self.usage = self.site.stack.enter_context(serving(command, log, self._answers, variables))

    def _answers(self) -> bool:
        try:
            http.post(self.url)
        except httpx2.TransportError:
            return False
        return True
