"""The handle on the control database that every function in this package takes."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self

import asyncpg

from app.core.dsn import Dsn
from app.core.errors import Code, ControlUnavailable, Failure
from app.crypto.keyring import Keyring
from app.store.login import log_in

Row = asyncpg.Record

POOL_SIZE = 6
QUERY_SECONDS = 5
# Firewalls and NAT forget a quiet connection without telling either end, some after four minutes.
IDLE_SECONDS = 180
_OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InternalClientError,
)


class Control:
    """Runs SQL on a pooled connection, or on one transaction's. An outage raises ControlUnavailable."""

    def __init__(self, dsn: Dsn, keyring: Keyring, pool: "asyncpg.Pool[Row]", timeout: float | None) -> None:
        self.dsn = dsn
        self.keyring = keyring
        self._pool = pool
        self._timeout = timeout
        self._pinned: Any = None

    @classmethod
    @asynccontextmanager
    async def open(cls, dsn: Dsn, keyring: Keyring, *, timeout: float | None = QUERY_SECONDS) -> AsyncIterator[Self]:
        async def connect(*_: object, **__: object) -> "asyncpg.Connection[Row]":
            return await connect_to_control(dsn, command_timeout=timeout)

        async def drop_if_read_only(connection: "asyncpg.Connection[Row]") -> None:
            """It would stay so when the database no longer is. Nothing else about a session needs a reset."""
            reported = connection.get_settings()
            if timeout and "on" in (reported.default_transaction_read_only, reported.in_hot_standby):
                connection.terminate()

        pool = await asyncpg.create_pool(min_size=0, max_size=POOL_SIZE, connect=connect, reset=drop_if_read_only)
        try:
            yield cls(dsn, keyring, pool, timeout)
        finally:
            pool.terminate()

    async def fetch(self, sql: str, *arguments: object) -> list[Row]:
        async with self._connection() as connection:
            rows: list[Row] = await connection.fetch(sql, *arguments)
            return rows

    async def row(self, sql: str, *arguments: object) -> Row | None:
        rows = await self.fetch(sql, *arguments)
        return rows[0] if rows else None

    async def value(self, sql: str, *arguments: object) -> Any:
        row = await self.row(sql, *arguments)
        return None if row is None else row[0]

    async def script(self, sql: str) -> None:
        """Several statements, with no parameters and no time limit to speak of."""
        async with self._connection() as connection:
            await connection.execute(sql, timeout=86_400)

    async def lock(self, name: str) -> None:
        """Held to the end of the transaction."""
        await self.fetch("select pg_advisory_xact_lock(hashtextextended($1, 0))", f"gatepost {name}")

    async def try_lock(self, name: str) -> bool:
        return bool(await self.value("select pg_try_advisory_xact_lock(hashtextextended($1, 0))", f"gatepost {name}"))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Self]:
        """Whatever the server's default isolation, a statement after a lock sees what its last holder did."""
        async with self._connection() as connection, connection.transaction(isolation="read_committed"):
            inside = type(self)(self.dsn, self.keyring, self._pool, self._timeout)
            inside._pinned = connection
            yield inside

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        with _explaining_errors():
            if self._pinned:
                yield self._pinned
            else:
                async with self._pool.acquire(timeout=self._timeout) as connection:
                    yield connection


class OwnConnection(Control):
    """For one statement at a time, from a caller that must never queue for the pool."""

    def __init__(self, pooled: Control) -> None:
        super().__init__(pooled.dsn, pooled.keyring, pooled._pool, pooled._timeout)
        self._own: asyncpg.Connection[Row] | None = None
        self._last_used = 0.0

    async def fetch(self, sql: str, *arguments: object) -> list[Row]:
        now = time.monotonic()
        if now - self._last_used > IDLE_SECONDS:
            self.hang_up()
        self._last_used = now
        if self._own is None or self._own.is_closed():
            self._own = await connect_to_control(self.dsn, command_timeout=self._timeout)
        try:
            with _explaining_errors():
                return await self._own.fetch(sql, *arguments)
        except (ControlUnavailable, asyncpg.PostgresError):
            self.hang_up()
            raise

    def hang_up(self) -> None:
        if self._own:
            self._own.terminate()


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (TimeoutError, *_OUTAGES) as error:
        raise ControlUnavailable(str(error) or "It did not answer in time.") from error
    except asyncpg.InterfaceError as error:
        # asyncpg uses this one class for a closed connection and for a wrong argument.
        if isinstance(error, ValueError):
            raise
        raise ControlUnavailable(str(error)) from error
    except asyncpg.CharacterNotInRepertoireError:
        raise Failure(Code.INVALID_ARGUMENTS, "Text cannot hold a NUL character.", "Remove it.") from None
    except asyncpg.DataError as error:
        if isinstance(error.__cause__, UnicodeError):
            raise Failure(Code.INVALID_ARGUMENTS, "That is not valid UTF-8 text.", "Type it again.") from None
        raise


async def connect_to_control(dsn: Dsn, **options: Any) -> "asyncpg.Connection[Row]":
    try:
        return await log_in(dsn, **options)
    except Failure as failure:
        raise ControlUnavailable(failure.message) from None
