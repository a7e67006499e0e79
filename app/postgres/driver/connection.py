"""One connection to a tenant's database."""

import asyncio
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any, NamedTuple, Self, cast

import orjson

from app.aio.background import detach
from app.aio.budget import offload_if
from app.aio.paced_input import PacedInput, PacedTransport
from app.core.dsn import Dsn
from app.core.errors import Code, Failure
from app.postgres.driver import wire
from app.postgres.driver.dialect import NEWEST
from app.postgres.driver.errors import ConnectionLost, no_answer, statement_failed
from app.postgres.driver.login import Login, cancel_statement, log_in
from app.postgres.driver.wire import Reply, ResultLimit

_MAX_PREPARED = 200
_CANCEL_SECONDS = 2
# After this long unused, a connection has to show that it is alive, and within the second time.
_QUIET_SECONDS, _PING_SECONDS = 0.02, 2
_READ_BYTES = 65_536
_INTERNAL = ResultLimit(rows=50_000, size=8_000_000)
_LARGE_BYTES = 100_000
_HAS_STARTED = """
select to_json(true) from pg_stat_get_activity($1) where extract(epoch from backend_start)::text = $2
   and (state <> 'idle' or clock_timestamp() - state_change < make_interval(secs => $3))
"""
_EXECUTE = wire.execute()
_DESCRIBE_AND_EXECUTE = wire.describe() + _EXECUTE


class Step(NamedTuple):
    sql: str
    values: Sequence[str | None] = ()
    reuse: bool = False
    """Keep it prepared, where the connection allows."""
    is_wanted: bool = False
    """Its rows and tag are the reply. At most one step in an exchange is wanted."""
    is_reformatted: bool = False
    """It runs under the database's formats, and its rows are then printed in the standard ones."""


@cache
def set_config(pairs: int, *, is_local: bool) -> str:
    calls = (f"pg_catalog.set_config(${2 * n + 1}, ${2 * n + 2}, {is_local})" for n in range(pairs))
    return f"select {', '.join(calls)}"


def setting(settings: dict[str, str], *, is_local: bool = True) -> Step:
    return Step(set_config(len(settings), is_local=is_local), [text for pair in settings.items() for text in pair])


def json_of(row: bytes) -> Any:
    return orjson.loads(row[4:].decode(errors="replace"))


class Connection(asyncio.Protocol):
    def __init__(self, dsn: Dsn, login: Login) -> None:
        self._dsn = dsn
        self._login = login
        paced, transport = PacedInput(self, _READ_BYTES, _READ_BYTES), login.socket.writer.transport
        transport.set_protocol(paced)
        paced.connection_made(transport)
        self._loop = asyncio.get_running_loop()
        self._reader: Generator[None, bytes, None] | None = None
        self._reply = Reply()
        self._finished: asyncio.Future[None] | None = None
        self._prepared: dict[str, bytes] = {}
        self._routines: dict[Step, bytes] = {}
        """The messages for the steps around each call, which hardly ever change."""
        self._names = count()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = self._timer_due = self._last_heard = 0.0
        self._is_lost = False
        self._is_unconfirmed = False
        """It comes from the pool, and the server has not answered since."""
        self._ping_deadline: float | None = None
        self.status: bytes | None = b"I"
        self.backend_pid = int.from_bytes(login.cancel_key[:4])
        self.backend_start: str | None = None
        """With the id, it tells the server's process from any other. None behind a pooler."""
        self.added_schemas: Sequence[str] = ()
        """Those that are on the search path only for their extensions."""
        self.is_dedicated = False
        """Whether session state lasts from one transaction to the next, as it does not behind a pooler."""
        self.retire_after_use = False
        self.dialect = NEWEST
        self.pinned: list[Step] = []
        """What has to run first in each transaction for the settings to hold."""
        self.before_own_query: list[Step] = []
        self.formats: tuple[Step, Step] | None = None
        """Where the database prints values in its own way: the steps to the standard formats, and back."""

    @classmethod
    async def open(cls, dsn: Dsn) -> Self:
        return cls(dsn, await log_in(dsn))

    @property
    def is_reusable(self) -> bool:
        return self.status == b"I" and not self._is_lost and not self.retire_after_use

    def resume(self) -> Self:
        """Take it from the pool, where it may have died unnoticed."""
        self._is_unconfirmed = True
        return self

    def has_prepared(self, sql: str) -> bool:
        return sql in self._prepared

    async def exchange(self, steps: Sequence[Step], timeout: float, limit: ResultLimit = _INTERNAL) -> Reply:
        """Send the steps in one message. After a failed step PostgreSQL skips the rest."""
        reply = await self._send(b"".join([self._encode(step) for step in steps]), timeout, limit)
        if reply.error and reply.status:
            # Which of them PostgreSQL still has, and whether their plans still fit, is not known.
            self._routines.clear()
            if stale := [self._prepared.pop(step.sql) for step in steps if step.sql in self._prepared]:
                await self._send(b"".join(map(wire.close, stale)), timeout, limit)
        return reply

    async def run(self, *steps: Step, timeout: float, limit: ResultLimit = _INTERNAL) -> Reply:
        """An exchange of the gateway's own, which raises if it fails."""
        reply = await self.exchange(steps, timeout, limit)
        if reply.error:
            raise statement_failed(reply)
        return reply

    async def describe(self, sql: str, timeout: float) -> Reply:
        """Prepare `sql` without running it, for the types of its parameters and columns."""
        pinned = b"".join(map(self._encode, self.pinned))
        return await self._send(pinned + wire.parse(sql) + wire.DESCRIBE_STATEMENT, timeout, _INTERNAL)

    async def run_unbound(self, sql: str, timeout: float, limit: ResultLimit) -> Reply:
        """Run `sql` with no values for its parameters, which only the simple protocol allows.

        That would also run a second statement, so the server first has to accept the text as one.
        """
        described = await self.describe(sql, timeout)
        return described if described.error else await self._send(wire.query(sql), timeout, limit, end=b"")

    async def fetch_raw(self, sql: str, values: Sequence[str | None], timeout: float, limit: ResultLimit) -> Reply:
        """Run the gateway's own query, whose rows are one JSON value each, and leave them for `json_of`."""
        query = Step(sql, values, reuse=True, is_wanted=True)
        return await self.run(*self.pinned, *self.before_own_query, query, timeout=timeout, limit=limit)

    async def fetch_json(
        self, sql: str, values: Sequence[str | None] = (), *, timeout: float, limit: ResultLimit = _INTERNAL
    ) -> list[Any]:
        reply = await self.fetch_raw(sql, values, timeout, limit)
        if reply.has_more:
            raise Failure(Code.TOO_LARGE, "The catalog has too much to say about that.", "Name fewer objects at once.")
        return await offload_if(reply.size > _LARGE_BYTES, lambda: list(map(json_of, reply.rows)))

    async def close(self) -> None:
        """Closing a socket does not stop a running statement, so that is cancelled first."""
        try:
            if self.status is None and not self._is_lost:
                with suppress(OSError, EOFError, Failure):
                    await asyncio.wait_for(cancel_statement(self._dsn, self._login.cancel_key), _CANCEL_SECONDS)
        finally:
            self._is_lost = True
            self._transport.write(wire.TERMINATE)
            self._transport.flush()
            self._login.socket.writer.transport.abort()
            if self._timer:
                self._timer.cancel()

    def _encode(self, step: Step) -> bytes:
        sql, values, reuse, is_wanted, is_reformatted = step
        if is_reformatted and self.formats:
            return self._encode_reformatted(step, *self.formats)
        is_routine = reuse and not is_wanted
        if is_routine and (encoded := self._routines.get(step)):
            return encoded
        parse, name = b"", self._prepared.get(sql, b"") if reuse else b""
        if not name:
            if reuse and self.is_dedicated and len(self._prepared) < _MAX_PREPARED:
                name = self._prepared[sql] = b"gatepost_%d" % next(self._names)
            parse = wire.parse(sql, name)
        encoded = wire.bind(name, values) + (_DESCRIBE_AND_EXECUTE if is_wanted else _EXECUTE)
        if is_routine and name and len(self._routines) < _MAX_PREPARED:
            self._routines[step] = encoded
        return parse + encoded

    def _encode_reformatted(self, step: Step, standard: Step, own: Step) -> bytes:
        """A FETCH stores its rows before it prints any, and MOVE 0 makes it do only that."""
        return b"".join(
            [
                wire.parse(step.sql) + wire.bind(b"", step.values, b"gatepost_statement"),
                wire.parse("fetch all from gatepost_statement") + wire.bind(b"", portal=b"gatepost_rows"),
                self._encode(Step("move 0 in gatepost_rows")),
                self._encode(standard),
                wire.describe(b"gatepost_rows") + wire.execute(b"gatepost_rows"),
                self._encode(own),
            ]
        )

    async def _send(self, messages: bytes, timeout: float, limit: ResultLimit, end: bytes = wire.SYNC) -> Reply:
        if self._is_lost:
            raise ConnectionLost(was_idle=self._is_unconfirmed)
        reply = self._reply = Reply()
        self._reader = wire.read_reply(reply, limit)
        next(self._reader)
        self._finished = self._loop.create_future()
        self.status = None
        started = self._loop.time()
        self._deadline = started + timeout
        if self._is_unconfirmed and started - self._last_heard > _QUIET_SECONDS:
            # The server answers this before it starts on the rest, so a connection that is dead shows at once.
            messages, self._ping_deadline = wire.PING + messages, started + min(timeout, _PING_SECONDS)
        if self._timer is None or self._timer_due > (self._ping_deadline or self._deadline):
            self._set_timer()
        try:
            self._transport.write(messages + end)
            await self._finished
        finally:
            self._reader = None
        if reply.error and reply.error.is_fatal:
            self._is_lost = True
            raise ConnectionLost(reply.error, was_idle=self._is_unconfirmed)
        self._is_unconfirmed, self._last_heard = False, self._loop.time()
        self.status, reply.seconds = reply.status, self._last_heard - started
        return reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(PacedTransport, transport)

    def data_received(self, data: bytes) -> None:
        if self._reader is None:
            # Between exchanges a server speaks only to say that it is going away.
            self._is_lost = self._is_lost or self.status is not None
            return
        # A server that is ended sends what it had done before it says so.
        if self._is_unconfirmed and data[:1] not in {b"E", b"N"}:
            self._is_unconfirmed, self._ping_deadline = False, None
        try:
            self._reader.send(data)
        except StopIteration:
            self._ping_deadline = None
            self._finish()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        self._finish(ConnectionLost(self._reply.error, was_idle=self._ping_deadline is not None))

    def _expire(self) -> None:
        self._timer = None
        if self._reader is None:
            return
        if self._loop.time() < (self._ping_deadline or self._deadline):
            self._set_timer()
        elif self._ping_deadline and self._ping_deadline < self._deadline:
            self._ping_deadline = self._deadline
            self._set_timer()
            detach(self._explain_silence(self._reply))
        else:
            self._finish(no_answer())

    async def _explain_silence(self, awaited: Reply) -> None:
        """Either the way there is dead and nothing has started, or only the answer is late."""
        try:
            lost = None if await self._has_server_started() else ConnectionLost(was_idle=True)
        except Failure as failure:
            lost = ConnectionLost(reason=failure.message.rstrip("."))
        if lost and self._reply is awaited and self._ping_deadline:
            self._is_lost = True
            self._finish(lost)

    async def _has_server_started(self) -> bool:
        if not self.backend_start:
            return False  # A pooler is silent while a statement waits in its queue.
        other = await self.open(self._dsn)
        try:
            values = str(self.backend_pid), self.backend_start, str(self._loop.time() - self._last_heard)
            return bool(await other.fetch_json(_HAS_STARTED, values, timeout=_PING_SECONDS))
        finally:
            await other.close()

    def _set_timer(self) -> None:
        """One timer serves every exchange until it fires, which is cheaper than one for each."""
        if self._timer:
            self._timer.cancel()
        self._timer_due = self._ping_deadline or self._deadline
        self._timer = self._loop.call_at(self._timer_due, self._expire)

    def _finish(self, error: Exception | None = None) -> None:
        self._reader = None
        if self._finished and not self._finished.done():
            if error:
                self._finished.set_exception(error)
            else:
                self._finished.set_result(None)
