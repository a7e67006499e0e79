"""A pack's SQL: parsed once, and run under the same guard and transaction as free SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import orjson

from app.core.call import Call
from app.core.codec import Json
from app.core.model import Database, Tenant
from app.core.parameters import Parameter
from app.packs.definition import Pack
from app.tenantdb.guard import DATA_CHANGES, check_read
from app.tenantdb.parser import Statement, parse
from app.tenantdb.policy import Rules
from app.tenantdb.reads import Read, read
from app.tenantdb.source import Sources
from app.tenantdb.write_guard import check_write
from app.tenantdb.writes import SqlChange

TYPED_SO_FAR = Parameter("typed", "string", "What was typed so far.", required=True, max_length=1000)


class Site(NamedTuple):
    """Where one tenant's copy of a pack runs."""

    sources: Sources
    database: Database
    rules: Rules

    @classmethod
    def of(cls, pack: Pack, tenant: Tenant, sources: Sources) -> "Site":
        database = tenant.database(pack.database)
        return cls(sources, database, Rules(database.allowed_functions | set(pack.allow), bool(database.schemas)))


class Rows(NamedTuple):
    records: list[Json]
    is_cut: bool


def guarded(sql: str) -> Statement:
    return check_write(sql) if parse(sql).kind in DATA_CHANGES else check_read(sql)


def _branches_on_a_parameter(tree: Json) -> bool:
    pending: list[tuple[object, bool]] = [(tree, False)]
    while pending:
        match pending.pop():
            case {"ParamRef": _}, True:
                return True
            case dict(node), in_branch:
                branches = node.get("boolop") == "OR_EXPR" or "CaseExpr" in node or "CoalesceExpr" in node
                pending += [(child, in_branch or branches) for child in node.values()]
            case list(children), in_branch:
                pending += [(child, in_branch) for child in children]
    return False


@dataclass
class Declared:
    site: Site
    sql: str
    parameters: Sequence[Parameter] = ()

    @cached_property
    def statement(self) -> Statement:
        return guarded(self.sql)

    @property
    def writes(self) -> bool:
        return self.statement.kind in DATA_CHANGES

    @cached_property
    def _has_one_plan(self) -> bool:
        """PostgreSQL soon gives a prepared statement a generic plan, in which `$1 = 'any' or ...` uses no index."""
        return all(each.required for each in self.parameters) and not _branches_on_a_parameter(self.statement.tree)

    async def text(self, call: Call, arguments: Json, max_rows: int | None = None, spare_bytes: int = 0) -> str:
        """The rows in `query`'s result shape."""
        source, limits = self.site.sources.for_call(call, self.site.database.name), call.caller.tenant.limits
        max_rows = min(max_rows or limits.max_rows, limits.max_rows)
        request = Read(self.statement, self._values(arguments), max_rows, self.site.rules, self._has_one_plan)
        table = await call.with_progress(read(source, call.caller, request))
        if table.has_more or len(table.rows) > max_rows:
            table.extra["hint"] = "There are more rows. Narrow the arguments to see others."
        text = table.render(max_rows, limits.max_result_bytes - spare_bytes)
        call.rows = (call.rows or 0) + len(table.rows)
        return text

    async def rows(self, call: Call, arguments: Json) -> Rows:
        result = orjson.loads(await self.text(call, arguments))
        names = [column["name"] for column in result["columns"]]
        return Rows([dict(zip(names, row, strict=True)) for row in result["rows"]], result["truncated"])

    def change(self, call: Call, arguments: Json) -> SqlChange:
        source = self.site.sources.for_call(call, self.site.database.name)
        return SqlChange(call, source, self.statement, self._values(arguments), self.site.rules)

    def _values(self, arguments: Json) -> list[Any]:
        return [arguments[parameter.name] for parameter in self.parameters]
