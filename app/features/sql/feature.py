"""whoami, query and describe_schema, and the schema as resources."""

from collections.abc import Sequence
from dataclasses import asdict

from app.core.call import Call
from app.core.change import CONFIRM
from app.core.codec import Json
from app.core.feature import DESTRUCTIVE, READ_ONLY, Offering, Resource, Tool, json_result, text_contents, text_result
from app.core.model import Scope, Tenant
from app.core.parameters import Parameter
from app.features.sql import describe
from app.features.sql.repair import with_name_hints
from app.postgres.catalog.snapshot import normalize_name
from app.postgres.guard.read_guard import check_read
from app.postgres.guard.write_guard import check_write
from app.postgres.reads import Read, read
from app.postgres.source import Sources
from app.postgres.writes import SqlChange

_DATABASE = Parameter("database", "string", "One of your databases, as whoami lists them. Default: the first.")
_PARAMS = Parameter(
    "params",
    "list",
    "Values for $1, $2... in order. Lists become arrays; pass dates and exact decimals as strings.",
)
_QUERY = (
    Parameter("statement", "string", "One SELECT, VALUES, TABLE, SHOW or EXPLAIN statement.", required=True),
    _PARAMS,
    _DATABASE,
    Parameter("max_rows", "integer", "Most rows to return, up to the limit in whoami.", default=100, minimum=1),
)
_EXECUTE = (
    Parameter("statement", "string", "One INSERT, UPDATE, DELETE, MERGE or table DDL statement.", required=True),
    _PARAMS,
    _DATABASE,
    CONFIRM,
)
_DESCRIBE = (
    Parameter("search", "string", "Words to find in table names, column names and comments.", max_length=500),
    Parameter(
        "tables",
        "list",
        "Table names to show in full, with indexes, defaults, checks and view definitions.",
        items="string",
        max_length=200,
    ),
    _DATABASE,
    Parameter("cursor", "string", "From the last line of the previous page, to get the next."),
)


class _AdHocChange(SqlChange):
    """The caller wrote the statement, so the caller can repair it."""

    async def plan(self) -> str:
        return await with_name_hints(self._source, self._statement, super().plan())

    async def preview(self) -> Json:
        return await with_name_hints(self._source, self._statement, super().preview())


class SqlFeature:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._reading: list[Offering] = [
            Tool(
                "whoami",
                "Show your tenant, actor, scopes, databases and limits.",
                (),
                _whoami,
                scope=None,
                annotations=READ_ONLY,
            ),
            Tool(
                "query",
                "Run read-only SQL on your team's PostgreSQL. Call describe_schema first rather than guessing "
                "names. Rows are arrays in column order. Numerics, dates, JSON and arrays come back as "
                "PostgreSQL's exact text, and times are in the database's zone. If truncated is true, you have not "
                "seen everything.",
                _QUERY,
                self._query,
                scope=Scope.DB_READ,
                annotations=READ_ONLY,
            ),
            Tool(
                "describe_schema",
                "List the tables and views that you can read, one line each with columns, types, keys and "
                "comments. Names are written as SQL needs them.",
                _DESCRIBE,
                self._describe_schema,
                scope=Scope.DB_READ,
                annotations=READ_ONLY,
            ),
        ]
        self._execute_tool = Tool(
            "execute",
            "Run one statement that changes data or a table's structure. Without confirm it only previews: it "
            "reports the rows affected and rolls back. Show the preview to the person, then repeat the same call "
            "with its confirm value to commit. Repeating a confirmed call is safe: it commits once.",
            _EXECUTE,
            self._execute,
            scope=Scope.DB_WRITE,
            annotations=DESTRUCTIVE,
        )
        self._resources = [
            Resource("pg://schema", "schema", "Every table and view, one line each.", self._schema, Scope.DB_READ),
            Resource(
                "pg://table/{name}",
                "table",
                "One table in full: columns, keys, indexes and checks.",
                self._table,
                Scope.DB_READ,
                instances=self._tables,
                complete=self._complete_table,
            ),
        ]

    def offer(self, tenant: Tenant) -> Sequence[Offering]:
        is_writable = any(map(tenant.can_write, tenant.databases))
        return [
            *self._reading,
            *([self._execute_tool] if is_writable else ()),
            *(self._resources if tenant.databases else ()),
        ]

    async def _query(self, call: Call, arguments: Json) -> Json:
        source, limits = self._sources.for_call(call, arguments["database"]), call.caller.tenant.limits
        statement = await source.checked(arguments["statement"], check_read)
        request = Read(statement, arguments["params"] or (), min(arguments["max_rows"], limits.max_rows))
        table = await with_name_hints(source, statement, call.with_progress(read(source, call.caller, request)))
        text = await table.render(request.max_rows, limits.max_result_bytes)
        call.rows = len(table.rows)
        return text_result(text)

    async def _execute(self, call: Call, arguments: Json) -> SqlChange:
        source = self._sources.for_call(call, arguments["database"])
        statement = await source.checked(arguments["statement"], check_write, writes=True)
        return _AdHocChange(call, source, statement, arguments["params"] or [])

    async def _describe_schema(self, call: Call, arguments: Json) -> Json:
        source, cursor = self._sources.for_call(call, arguments["database"]), arguments["cursor"]
        if arguments["tables"]:
            return text_result(await describe.detail(source, arguments["tables"], cursor))
        if arguments["search"]:
            return text_result(await describe.search(source, arguments["search"], cursor))
        return text_result(await describe.overview(source, cursor))

    async def _schema(self, call: Call, _: Json) -> Json:
        return text_contents(call.params["uri"], await describe.overview(self._sources.for_call(call, None)))

    async def _table(self, call: Call, variables: Json) -> Json:
        text = await describe.detail(self._sources.for_call(call, None), [variables["name"]])
        return text_contents(call.params["uri"], text)

    async def _tables(self, call: Call) -> list[Json]:
        snapshot = await self._sources.for_call(call, None).catalog.snapshot()
        return await snapshot.compute(lambda: [{"name": name} for name in snapshot.names.values()])

    async def _complete_table(self, call: Call, _argument: str, typed: str) -> list[str]:
        snapshot, start = await self._sources.for_call(call, None).catalog.snapshot(), normalize_name(typed[:200])

        def matches() -> list[str]:
            names = [name for name in snapshot.names.values() if start in normalize_name(name)]
            return sorted(names, key=lambda name: not normalize_name(name).startswith(start))

        return await snapshot.compute(matches)


async def _whoami(call: Call, _: Json) -> Json:
    caller = call.caller
    return json_result(
        {
            "tenant": caller.tenant.name,
            "actor": caller.actor,
            "scopes": sorted(caller.scopes),
            "databases": [database.name for database in caller.tenant.databases],
            "limits": asdict(caller.tenant.limits),
        }
    )
