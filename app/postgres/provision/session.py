"""The gateway's own questions to a tenant's database, when it is registered or checked."""

from collections.abc import Sequence
from typing import Any, Self

from app.core.codec import Json
from app.core.dsn import Dsn
from app.core.errors import Code, Failure
from app.core.text import some
from app.postgres.catalog.loader import USER_SCHEMA
from app.postgres.driver.connection import Connection, Step
from app.postgres.driver.connection_setup import open_connection
from app.postgres.driver.values import encode_parameter
from app.postgres.driver.wire import ResultLimit

_QUERY_SECONDS = 600
_WHOLE = ResultLimit(rows=10_000_000, size=2_000_000_000)


class Session:
    def __init__(self, connection: Connection, dsn: Dsn) -> None:
        self._connection = connection
        self.dsn = dsn
        self.version = connection.dialect.version

    @classmethod
    async def open(cls, dsn: Dsn) -> Self:
        """With no check of the role, so never for a caller's SQL."""
        return cls((await open_connection(dsn))[0], dsn)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    async def rows(self, sql: str, *values: Any) -> list[Json]:
        """An OID comes as text."""
        parameters = [
            encode_parameter(list(value) if isinstance(value, tuple | frozenset) else value) for value in values
        ]
        return await self._connection.fetch_json(
            f"select to_json(each_row) from ({sql}) each_row", parameters, timeout=_QUERY_SECONDS, limit=_WHOLE
        )

    async def column(self, sql: str, *values: Any) -> list[Any]:
        return [next(iter(row.values())) for row in await self.rows(sql, *values)]

    async def value(self, sql: str, *values: Any) -> Any:
        return next(iter(await self.column(sql, *values)), None)

    async def run(self, *statements: str | Step) -> None:
        steps = [Step(each) if isinstance(each, str) else each for each in statements]
        await self._connection.run(*steps, timeout=_QUERY_SECONDS)

    async def succeeds(self, step: Step) -> bool:
        return not (await self._connection.exchange([step], _QUERY_SECONDS)).error

    async def login(self) -> str:
        server = f"{self.dsn.host}:{self.dsn.port}"
        if await self.value("select has_function_privilege('pg_control_system()', 'execute')"):
            server = await self.value("select system_identifier::text from pg_control_system()")
        return f"{server} {await self.value('select session_user')}"

    async def refuse_control_database(self) -> None:
        if await self.value("select true from pg_class where relname = 'gatepost_migration'"):
            raise Failure(
                Code.FORBIDDEN,
                "That is a Gatepost control database, which holds every tenant's records.",
                "Give the tenant a database of its own.",
            )

    async def check_schemas_exist(self, schemas: Sequence[str]) -> None:
        existing = await self.column(f"select nspname from pg_namespace n where {USER_SCHEMA}")
        if missing := [schema for schema in schemas if schema not in existing]:
            raise Failure(Code.NOT_FOUND, f"There is no schema {missing[0]!r}.", f"The schemas are: {some(existing)}.")


async def are_copies(one: Dsn, other: Dsn) -> bool:
    """Whether two servers with one identity are known to have parted, as a restored backup or a branch has.

    A standby has not: it serves its primary's rows.
    """
    started = []
    for dsn in (one, other):
        try:
            async with await Session.open(dsn) as session:
                sql = "select extract(epoch from pg_postmaster_start_time())::text where not pg_is_in_recovery()"
                started.append(await session.value(sql))
        except Failure:
            return False
    return all(started) and started[0] != started[1]
