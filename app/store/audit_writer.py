"""Writing the audit log: concurrent calls share one commit, and nothing runs while it cannot be written."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

import asyncpg
import orjson

from app.aio.batch import Batcher
from app.core.audit import MAX_ARGUMENT_CHARS, AuditRecord
from app.core.codec import dumps
from app.core.errors import ControlUnavailable, Failure
from app.core.log import log
from app.store.control import Control, OwnConnection

_TYPES = {"time": "timestamptz", "tenant_id": "uuid", "rows": "bigint", "duration_ms": "float8", "count": "integer"}
_VALUES = {name: f"(r ->> {at})::{_TYPES.get(name, 'text')}" for at, name in enumerate(AuditRecord._fields)}
# One JSON parameter costs the gateway a fraction of what an array for each column does.
_INSERT = f"""insert into audit ({", ".join(AuditRecord._fields)})
              select {", ".join(_VALUES.values())} from jsonb_array_elements($1) r"""
# An insert that timed out may yet commit. This lock is granted once all earlier inserts are over, and is not held.
_AWAIT_INSERTS = "do $$ begin set local lock_timeout = '3s'; lock table only audit in share mode; end $$"
_IDENTITY = ("time", "request_id", "method", "outcome", "duration_ms")
_IS_SAME = " and ".join(f"{name} = {_VALUES[name]}" for name in _IDENTITY)
# `offset 0` makes it one look-up in the primary key for each record, and never a join with the whole log.
_INSERT_MISSING = f"{_INSERT} where not exists (select from audit where {_IS_SAME} offset 0)"
_BAD_RECORD = (asyncpg.DataError, Failure, orjson.JSONEncodeError)
_CHECK_SECONDS = 1
_MAX_KEPT_CHARS = 16_000_000
_RECORD_CHARS = 500
_LARGE_BATCH = 4


class AuditWriter:
    def __init__(self, control: Control) -> None:
        self._connection = OwnConnection(control)
        self._usual = Batcher(self._write_with_kept)
        # Large records take long to store, and must not hold up the others.
        self._large = Batcher(partial(self._write, control), most=_LARGE_BATCH)
        self._kept: list[AuditRecord] = []
        """Of calls that ran, though their answers were withheld."""
        self._kept_chars = 0
        self._written_at = 0.0
        self.problem: str | None = None

    def record(self, record: AuditRecord) -> Awaitable[None]:
        is_large = record.arguments and len(record.arguments) > MAX_ARGUMENT_CHARS
        return (self._large if is_large else self._usual).submit(record)

    async def check(self) -> None:
        try:
            await asyncio.wait_for(self._usual.submit(None), _CHECK_SECONDS if self.problem else None)
        except TimeoutError:
            raise ControlUnavailable(self.problem) from None

    async def watch(self) -> None:
        """So that an idle gateway knows too."""
        if self.problem or time.monotonic() - self._written_at > _CHECK_SECONDS:
            await self.check()

    async def drain(self) -> None:
        await self._large.drain()
        await self._usual.drain()
        self._connection.hang_up()

    async def _write_with_kept(self, records: Sequence[AuditRecord | None]) -> None:
        new = list(filter(None, records))
        if kept := self._kept:
            self._kept, self._kept_chars = [], 0
            with self._keeping([*kept, *new]):
                await self._connection.fetch(_AWAIT_INSERTS)
                await self._write_missing(kept)
        await self._write(self._connection, new)
        self.problem, self._written_at = None, time.monotonic()

    async def _write(self, control: Control, records: Sequence[AuditRecord]) -> None:
        with self._keeping(records):
            await insert(control, records)

    async def _write_missing(self, records: Sequence[AuditRecord]) -> None:
        """Leaves out a record that can never be stored, which it finds by halving."""
        try:
            await self._connection.fetch(_INSERT_MISSING, _encoded(records))
        except _BAD_RECORD as error:
            if half := len(records) // 2:
                await self._write_missing(records[:half])
                await self._write_missing(records[half:])
            else:
                log.error("audit record dropped", request_id=records[0].request_id, reason=type(error).__name__)

    @contextmanager
    def _keeping(self, records: Sequence[AuditRecord]) -> Iterator[None]:
        """If the block fails, the records are tried again with the next write."""
        try:
            yield
        except _BAD_RECORD:
            self._keep(records)
            raise
        except (ControlUnavailable, asyncpg.PostgresError) as error:
            self.problem = f"The audit log cannot be written: {str(error).splitlines()[0]}"
            self._keep(records)
            raise ControlUnavailable(self.problem) from error

    def _keep(self, records: Sequence[AuditRecord]) -> None:
        for record in records:
            self._kept_chars += _RECORD_CHARS + len(record.arguments or "")
            if self._kept_chars < _MAX_KEPT_CHARS:
                self._kept.append(record)
            elif len(self._kept) * _RECORD_CHARS < _MAX_KEPT_CHARS:
                self._kept.append(record._replace(arguments=None))


async def insert(control: Control, records: Sequence[AuditRecord]) -> None:
    await control.fetch(_INSERT, _encoded(records))


def _encoded(records: Sequence[AuditRecord]) -> str:
    return orjson.dumps(list(map(tuple, records)), default=str).decode()


async def try_writing(control: Control) -> None:
    """Inserts more than fits in the log's last page, and rolls that back."""
    record = AuditRecord(datetime.now(UTC), "doctor", "doctor", "ok", arguments=dumps(secrets.token_urlsafe(1000)))
    async with control.transaction() as transaction:
        await transaction.script("set local lock_timeout = '3s'; savepoint trial")
        await insert(transaction, [record] * 50)
        await transaction.script("rollback to trial")
