"""One tenant's one database: its connections, and what is remembered about it."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar
from uuid import UUID

from app.aio.budget import charge, offload_if
from app.core.call import Call
from app.core.codec import LARGE_BYTES, Json
from app.core.errors import Code, Failure
from app.core.model import Database, Tenant
from app.postgres import identity
from app.postgres.catalog.loader import Catalog
from app.postgres.driver import wire
from app.postgres.driver.connection import Connection
from app.postgres.driver.dialect import NEWEST, Dialect, depends_on_dialect
from app.postgres.driver.errors import ConnectionLost, statement_failed
from app.postgres.driver.pools import Pools, Target
from app.postgres.driver.values import Decoder, ListForm, decode_rows, decoders_for, encode_parameter
from app.postgres.guard import names, policy
from app.postgres.guard.parser import Statement
from app.postgres.results import Table

T = TypeVar("T")

NAME_SECONDS = 1
_UNUSED_SECONDS = 300
# Each is about where the worst case takes a few milliseconds.
_LARGE_STATEMENT_CHARS, _LARGE_RESULT_CELLS, _LARGE_RESULT_BYTES = 600, 25_000, 400_000
_MAX_DESCRIPTION_BYTES = 300_000
_TYPE_NAMES = "select json_build_array(oid::bigint, format_type(oid, null)) from unnest($1::oid[]) oid"
_LIST_FORMS = """
select json_build_array(t.oid::bigint, case
    when t.typcategory <> 'A' then 'json'
    when element.typoutput in ('json_out'::regproc, 'jsonb_out') then 'array of json' else 'array' end)
from pg_type t left join pg_type element on element.oid = t.typelem where t.oid = any($1::oid[])
"""


class Source:
    def __init__(self, tenant: Tenant, database: Database, sources: "Sources") -> None:
        self.tenant = tenant
        self.database = database
        self.rules = policy.Rules(database.allowed_functions, database.schemas)
        self.catalog = Catalog(self.fetch_json, self._fetch_raw, self._added_schemas, database.schemas, tenant.id)
        self.timeout_setting = str(max(1, round(tenant.limits.timeout * 1000)))
        self.last_used = time.monotonic()
        # PostgreSQL's own timeout should fire first, and leave the connection usable.
        self.deadline = tenant.limits.timeout + 1
        self._sources = sources
        self._pools = sources.pools
        self._targets = Target(database), Target(database, writes=True)
        self._names: tuple[dict[names.Key, list[names.Entry]], ...] = ({}, {})
        self._names_expire = 0.0
        self._has_identity = False
        self._type_names: dict[int, str] = {}
        self._list_forms: dict[int, ListForm] = {}
        self._headings: dict[bytes, tuple[list[Decoder], list[Json]]] = {}
        self._description_bytes = 0

    def others(self) -> "list[Source]":
        """The same tenant's other databases."""
        return [self._sources.get(self.tenant, each.name) for each in self.tenant.databases if each != self.database]

    async def use(self, work: Callable[[Connection], Awaitable[T]], *, writes: bool = False) -> T:
        """Lend a connection. If it had died in the pool, nothing has started, and `work` gets a new one."""
        target, fresh = self._targets[writes], False
        while True:
            connection = await self._pools.acquire(self.tenant, target, fresh=fresh)
            try:
                return await work(connection)
            except ConnectionLost as lost:
                if not lost.was_idle:
                    raise
                fresh = True
            finally:
                self._pools.release(self.tenant, target, connection)

    async def fetch_json(self, sql: str, *values: Any) -> list[Any]:
        return await self.use(lambda connection: self._fetch_json(connection, sql, values))

    async def dialect_for(self, sql: str, *, writes: bool = False) -> Dialect:
        """Most text reads the same on every server, and needs no connection to tell."""

        async def dialect_of(connection: Connection) -> Dialect:
            return connection.dialect

        return await self.use(dialect_of, writes=writes) if depends_on_dialect(sql) else NEWEST

    async def checked(self, sql: str, check: Callable[[str, Dialect], Statement], *, writes: bool = False) -> Statement:
        """A caller's statement, as the guard passes it."""
        dialect = await self.dialect_for(sql, writes=writes)
        return await offload_if(len(sql) > _LARGE_STATEMENT_CHARS, lambda: check(sql, dialect).trimmed())

    async def judge(
        self, connection: Connection, statement: Statement, rules: policy.Rules, *, writes: bool = False
    ) -> policy.Verdict:
        if statement.dialect != connection.dialect and depends_on_dialect(statement.sql):
            raise Failure(
                Code.DATABASE_UNAVAILABLE, "The server's version or settings have just changed.", "Try again."
            )
        if time.monotonic() > self._names_expire:
            self.forget_names()
        known, is_large = self._names[writes], len(statement.sql) > LARGE_BYTES
        if unknown := await offload_if(is_large, _unknown_names, statement, rules, known):
            wanted = [[name for kind, name in unknown if kind == each] for each in names.KINDS]
            found: dict[names.Key, list[names.Entry]] = {key: [] for key in unknown}
            look_up = names.look_up(is_confined=bool(rules.schemas))
            for kind, name, *entry in await self._fetch_json(connection, look_up, wanted):
                found.setdefault((kind, name), []).append(names.Entry(*entry))
            known.update(found)
        if connection.added_schemas:
            policy.check_on_path(statement, known, connection.added_schemas)
        return await offload_if(is_large, policy.judge, statement, known, rules)

    def failure(self, reply: wire.Reply, offset: int = 0) -> Failure:
        """For a caller's statement, which ran under the tenant's time limit."""
        return statement_failed(reply, offset=offset, time_limit=self.tenant.limits.timeout)

    def forget_names(self) -> None:
        self._names = ({}, {})
        self._has_identity = False
        self._names_expire = time.monotonic() + NAME_SECONDS

    async def has_identity(self, connection: Connection) -> bool:
        """Whether the SQL from `gatepost db identity-sql` has been run."""
        if self.database.identity_key and not self._has_identity:
            [self._has_identity] = await self._fetch_json(connection, identity.IS_INSTALLED, ())
        return self._has_identity

    async def list_forms(self, connection: Connection, type_oids: Sequence[int]) -> list[ListForm]:
        """How a parameter of each type takes a list."""
        if unknown := list(set(type_oids) - self._list_forms.keys()):
            self._list_forms.update(await self._fetch_json(connection, _LIST_FORMS, [unknown]))
        return [self._list_forms[type_oid] for type_oid in type_oids]

    async def table(self, reply: wire.Reply, held: Connection | None = None) -> Table:
        """Learning the names of types takes a connection. Whoever still holds one must lend it."""
        description = reply.description or b""
        decoders, headings = self._headings.get(description) or await self._describe(description, held)
        size, cells = reply.size, len(reply.rows) * len(decoders)
        charge(3 * size + 60 * cells)
        is_large = cells > _LARGE_RESULT_CELLS or size > _LARGE_RESULT_BYTES
        rows = await offload_if(is_large, decode_rows, decoders, reply.rows)
        return Table(headings, rows, reply.has_more, reply.full_sizes, is_large=is_large)

    async def _describe(self, description: bytes, held: Connection | None) -> tuple[list[Decoder], list[Json]]:
        columns = wire.columns(description)
        if unknown := list({column.type_oid for column in columns} - self._type_names.keys()):
            fetch = self._fetch_json(held, _TYPE_NAMES, [unknown]) if held else self.fetch_json(_TYPE_NAMES, unknown)
            self._type_names.update(await fetch)
        headings = [{"name": name, "type": self._type_names[type_oid]} for name, type_oid in columns]
        self._description_bytes += len(description)
        if self._description_bytes > _MAX_DESCRIPTION_BYTES:
            self._headings, self._description_bytes = {}, len(description)
        self._headings[description] = decoders_for(columns), headings
        return self._headings[description]

    async def _added_schemas(self) -> list[str]:
        async def ask(connection: Connection) -> list[str]:
            return list(connection.added_schemas)

        return await self.use(ask)

    async def _fetch_raw(self, sql: str, limit: wire.ResultLimit, *values: Any) -> wire.Reply:
        encoded = [encode_parameter(value) for value in values]
        return await self.use(lambda connection: connection.fetch_raw(sql, encoded, self.deadline, limit))

    async def _fetch_json(self, connection: Connection, sql: str, values: Sequence[Any]) -> list[Any]:
        return await connection.fetch_json(sql, [encode_parameter(value) for value in values], timeout=self.deadline)


def _unknown_names(statement: Statement, rules: policy.Rules, known: names.Known) -> set[names.Key]:
    unknown = {key for key in policy.names_in(statement, rules) if key not in known}
    # A function that was not there a moment ago may be there now.
    return unknown | {
        ("function", name.name)
        for name, arguments in statement.calls
        if not any(each.answers_to(name) and each.takes(arguments) for each in known.get(("function", name.name), ()))
    }


class Sources:
    def __init__(self, pools: Pools) -> None:
        self.pools = pools
        self._sources: dict[tuple[UUID, str], Source] = {}

    def get(self, tenant: Tenant, name: str | None) -> Source:
        database = tenant.database(name)
        source = self._sources.get((tenant.id, database.name))
        if source is None or source.tenant is not tenant:
            source = self._sources[tenant.id, database.name] = Source(tenant, database, self)
        source.last_used = time.monotonic()
        return source

    def for_call(self, call: Call, name: str | None) -> Source:
        source = self.get(call.caller.tenant, name)
        call.database = source.database.name
        return source

    async def sweep(self) -> None:
        cutoff = time.monotonic() - _UNUSED_SECONDS
        self._sources = {key: source for key, source in self._sources.items() if source.last_used > cutoff}
        await self.pools.close_idle()
