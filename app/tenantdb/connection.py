"""One connection to a tenant's database. asyncpg logs in; after that the socket is ours."""

import asyncio
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import asyncpg
import orjson

from app.control.login import log_in
from app.core.dsn import Dsn
from app.core.outlet import DeferringTransport
from app.tenantdb import wire
from app.tenantdb.errors import ConnectionLost, deadline_passed, statement_failed
from app.tenantdb.wire import Keep, Reply

_MAX_PREPARED = 200
_CANCEL_SECONDS = 2
_INTERNAL = Keep(rows=1_000_000, size=500_000_000)


class Step(NamedTuple):
    sql: str
    values: Sequence[str | None] = ()
    reuse: bool = False
    """Keep it prepared, where the connection allows."""
    is_wanted: bool = False
    """Its rows and tag are the reply. At most one step in an exchange is wanted."""


@cache
def set_config(pairs: int, *, is_local: bool) -> str:
    calls = (f"pg_catalog.set_config(${2 * n + 1}, ${2 * n + 2}, {is_local})" for n in range(pairs))
    return f"select {', '.join(calls)}"


class _Login(asyncpg.Connection if not TYPE_CHECKING else asyncpg.Connection[Any]):  # type: ignore[misc]
    """All that is needed of asyncpg's protected members."""

    def hand_over(self, protocol: asyncio.Protocol) -> Any:
        self._transport.set_protocol(protocol)
        return self._transport

    def report_lost(self, cause: Exception | None) -> None:
        """Otherwise `terminate` writes a goodbye to the closed socket, which under uvloop raises."""
        if self._protocol:
            self._protocol.connection_lost(cause)

    async def cancel_statement(self) -> None:
        await self._cancel(asyncio.get_running_loop().create_future())


class Connection(asyncio.Protocol):
    def __init__(self, login: Any) -> None:
        self._login = login
        self._transport = DeferringTransport(login.hand_over(self))
        self._loop = asyncio.get_running_loop()
        self._reader: Generator[None, bytes, None] | None = None
        self._finished: asyncio.Future[None] | None = None
        self._prepared: dict[str, bytes] = {}
        self._routines: dict[Step, bytes] = {}
        """The messages for the steps around each call, which hardly ever change."""
        self._names = count()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = self._timer_due = 0.0
        self._is_lost = False
        self.status: bytes | None = b"I"
        self.backend_pid: int = login.get_server_pid()
        self.is_dedicated = False
        """Whether session state lasts from one transaction to the next, as it does not behind a pooler."""
        self.retire_after_use = False
        self.settings: list[str] = []
        """Names and values, in turn, that each transaction has to set."""

    @classmethod
    async def open(cls, dsn: Dsn) -> Self:
        return cls(await log_in(dsn, connection_class=_Login))

    @property
    def is_reusable(self) -> bool:
        return self.status == b"I" and not self._is_lost and not self.retire_after_use

    async def exchange(self, steps: Sequence[Step], timeout: float, keep: Keep = _INTERNAL) -> Reply:
        """Send the steps in one message. After a failed step PostgreSQL skips the rest."""
        messages = []
        for step in steps:
            sql, values, reuse, is_wanted = step
            is_routine = reuse and not is_wanted
            if is_routine and (encoded := self._routines.get(step)):
                messages.append(encoded)
                continue
            name = self._prepared.get(sql, b"") if reuse else b""
            if not name:
                if reuse and self.is_dedicated and len(self._prepared) < _MAX_PREPARED:
                    name = self._prepared[sql] = b"gatepost_%d" % next(self._names)
                messages.append(wire.parse(sql, name))
            messages.append(wire.bind(name, values) + (wire.DESCRIBE_PORTAL if is_wanted else b"") + wire.EXECUTE)
            if is_routine and name and len(self._routines) < _MAX_PREPARED:
                self._routines[step] = messages[-1]
        reply = await self._send(b"".join(messages), timeout, keep)
        if reply.error and reply.status:
            # Which of them PostgreSQL still has, and whether their plans still fit, is not known.
            self._routines.clear()
            stale = [self._prepared.pop(step.sql) for step in steps if step.sql in self._prepared]
            await self._send(b"".join(map(wire.close, stale)), timeout, keep)
        return reply

    def pinned(self) -> list[Step]:
        """What has to run first in a transaction for the settings to hold."""
        return [Step(set_config(len(self.settings) // 2, is_local=True), self.settings)] if self.settings else []

    async def describe(self, sql: str, timeout: float) -> Reply:
        """Prepare `sql` without running it, for the types of its parameters and columns."""
        pinned = b"".join(wire.parse(step.sql) + wire.bind(b"", step.values) + wire.EXECUTE for step in self.pinned())
        return await self._send(pinned + wire.parse(sql) + wire.DESCRIBE_STATEMENT, timeout, _INTERNAL)

    async def fetch_json(self, sql: str, values: Sequence[str | None] = (), *, timeout: float) -> list[Any]:
        """Run the gateway's own query, whose rows are one JSON value each."""
        reply = await self.exchange([*self.pinned(), Step(sql, values, reuse=True, is_wanted=True)], timeout)
        if reply.error:
            raise statement_failed(reply.error)
        return [orjson.loads(row[4:]) for row in reply.rows]

    async def close(self) -> None:
        """Closing a socket does not stop a running statement, so that is cancelled first."""
        try:
            if self.status is None and not self._is_lost:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._login.cancel_statement(), _CANCEL_SECONDS)
        finally:
            self._is_lost = True
            self._login.terminate()
            if self._timer:
                self._timer.cancel()

    async def _send(self, messages: bytes, timeout: float, keep: Keep) -> Reply:
        if self._is_lost:
            raise ConnectionLost
        reply = Reply()
        self._reader = wire.read_reply(reply, keep)
        next(self._reader)
        self._finished = self._loop.create_future()
        self.status = None
        self._deadline = self._loop.time() + timeout
        if self._timer is None or self._timer_due > self._deadline:
            self._set_timer()
        try:
            self._transport.write(messages + wire.SYNC)
            await self._finished
        finally:
            self._reader = None
        if reply.error and reply.error.is_fatal:
            self._is_lost = True
            raise ConnectionLost(reply.error.message)
        self.status = reply.status
        return reply

    def data_received(self, data: bytes) -> None:
        if self._reader is None:
            # Between exchanges a server speaks only to say that it is going away.
            self._is_lost = self._is_lost or self.status is not None
            return
        try:
            self._reader.send(data)
        except StopIteration:
            self._finish()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        self._login.report_lost(exc)
        self._finish(ConnectionLost())

    def _expire(self) -> None:
        self._timer = None
        if self._reader is None:
            return
        if self._loop.time() < self._deadline:
            self._set_timer()
        else:
            self._finish(deadline_passed())

    def _set_timer(self) -> None:
        """One timer serves every exchange until it fires, which is cheaper than one for each."""
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = self._loop.call_at(self._deadline, self._expire), self._deadline

    def _finish(self, error: Exception | None = None) -> None:
        self._reader = None
        if self._finished and not self._finished.done():
            if error:
                self._finished.set_exception(error)
            else:
                self._finished.set_result(None)
