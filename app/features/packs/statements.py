"""A pack's SQL: parsed once, and run under the same guard and transaction as free SQL."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import orjson

from app.aio.budget import offload_if
from app.core.call import Call
from app.core.codec import Json
from app.core.errors import Failure
from app.core.model import Database, Tenant
from app.core.parameters import Parameter
from app.features.packs.definition import Pack
from app.postgres.driver.dialect import NEWEST, OLDER, Dialect, depends_on_dialect
from app.postgres.guard.parser import Statement, parse
from app.postgres.guard.policy import Rules
from app.postgres.guard.read_guard import DATA_CHANGES, check_read
from app.postgres.guard.write_guard import check_write
from app.postgres.reads import Read, read
from app.postgres.source import Source, Sources
from app.postgres.writes import SqlChange

TYPED_SO_FAR = Parameter("typed", "string", "What was typed so far.", required=True, max_length=1000)
_LARGE_RESULT_CHARS = 50_000
# PostgreSQL reads such a literal once, when the statement is prepared.
_MOMENT = re.compile(r"['$\s,\[({](now|today|tomorrow|yesterday)\b(?!\s*\()", re.IGNORECASE)


class PackTarget(NamedTuple):
    """Where one tenant's copy of a pack runs."""

    sources: Sources
    database: Database
    rules: Rules

    @classmethod
    def of(cls, pack: Pack, tenant: Tenant, sources: Sources) -> "PackTarget":
        database = tenant.database(pack.database)
        return cls(sources, database, Rules(database.allowed_functions | set(pack.allow), database.schemas))


class Rows(NamedTuple):
    records: list[Json]
    is_cut: bool


def _rows_of(text: str) -> Rows:
    result = orjson.loads(text)
    names = [column["name"] for column in result["columns"]]
    return Rows([dict(zip(names, row, strict=True)) for row in result["rows"]], result["truncated"])


def guarded(sql: str, dialect: Dialect) -> Statement:
    return (check_write if parse(sql, dialect).kind in DATA_CHANGES else check_read)(sql, dialect)


def guarded_anywhere(sql: str) -> Statement:
    """With no server at hand, it is enough that some server could read it."""
    try:
        return guarded(sql, NEWEST)
    except Failure:
        for dialect in OLDER if depends_on_dialect(sql) else ():
            with suppress(Failure):
                return guarded(sql, dialect)
        raise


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
    target: PackTarget
    sql: str
    parameters: Sequence[Parameter] = ()

    @cached_property
    def statement(self) -> Statement:
        return guarded_anywhere(self.sql).trimmed()

    @property
    def writes(self) -> bool:
        return self.statement.kind in DATA_CHANGES

    @cached_property
    def _has_one_plan(self) -> bool:
        """PostgreSQL soon gives a prepared statement a generic plan, in which `$1 = 'any' or ...` uses no index."""
        is_fixed = all(each.required for each in self.parameters) and not _MOMENT.search(self.sql)
        return is_fixed and not _branches_on_a_parameter(guarded_anywhere(self.sql).tree)

    async def text(self, call: Call, arguments: Json, max_rows: int | None = None, spare_bytes: int = 0) -> str:
        """The rows in `query`'s result shape."""
        source, limits = self.target.sources.for_call(call, self.target.database.name), call.caller.tenant.limits
        max_rows = min(max_rows or limits.max_rows, limits.max_rows)
        request = Read(
            await self._statement_for(source), self._values(arguments), max_rows, self.target.rules, self._has_one_plan
        )
        table = await call.with_progress(read(source, call.caller, request))
        if table.has_more or len(table.rows) > max_rows:
            table.extra["hint"] = "There are more rows. Narrow the arguments to see others."
        text = await table.render(max_rows, limits.max_result_bytes - spare_bytes)
        call.rows = (call.rows or 0) + len(table.rows)
        return text

    async def rows(self, call: Call, arguments: Json) -> Rows:
        text = await self.text(call, arguments)
        return await offload_if(len(text) > _LARGE_RESULT_CHARS, _rows_of, text)

    async def change(self, call: Call, arguments: Json) -> SqlChange:
        source = self.target.sources.for_call(call, self.target.database.name)
        return SqlChange(call, source, await self._statement_for(source), self._values(arguments), self.target.rules)

    async def _statement_for(self, source: Source) -> Statement:
        dialect = await source.dialect_for(self.sql, writes=self.writes)
        if dialect != self.statement.dialect:
            self.statement = await source.checked(self.sql, guarded, writes=self.writes)
        return self.statement

    def _values(self, arguments: Json) -> list[Any]:
        return [arguments[parameter.name] for parameter in self.parameters]
