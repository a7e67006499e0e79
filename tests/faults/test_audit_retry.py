"""A record whose write failed is stored later, and once."""

import asyncio
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import asyncpg
import pytest

from app.core.audit import AuditRecord
from app.core.errors import ControlUnavailable
from app.core.settings import Settings
from app.server.storage import ready_control
from app.store.audit_writer import AuditWriter
from app.store.control import Control

# The commit waits for a lock, and goes on waiting when its client gives up.
STALL = """
create function stall() returns trigger language plpgsql as $$ begin
    loop begin perform pg_advisory_xact_lock_shared(1); return null; exception when query_canceled then end; end loop;
end $$;
create constraint trigger stall after insert on audit initially deferred for each row execute function stall()
"""


def record(name, **fields):
    return AuditRecord(datetime.now(UTC), name, "test", "ok", duration_ms=0.123, **fields)


@asynccontextmanager
async def writing(database):
    async with (
        ready_control(Settings.model_construct(database_url=database.url, secret_key=["ab" * 32])) as control,
        Control.open(control.dsn, control.keyring, timeout=1) as hasty,
    ):
        writer = AuditWriter(hasty)
        yield control, writer
        await writer.drain()


def stored(database):
    return sorted(name for (name,) in database.fetch("select request_id from audit where method = 'test'"))


@pytest.mark.parametrize("arguments", [None, "x" * 10_000], ids=["usual", "large"])
def test_an_insert_that_commits_after_its_time_is_not_repeated(cluster, arguments):
    async def stall():
        async with writing(database) as (control, writer):
            await control.script(STALL)
            async with control.transaction() as holder:
                await holder.fetch("select pg_advisory_xact_lock(1)")
                for each in (record("stalled", arguments=arguments), record("meanwhile")):
                    with pytest.raises(ControlUnavailable):
                        await writer.record(each)
            await writer.record(record("after"))

    database = cluster.database()
    asyncio.run(stall())
    assert stored(database) == ["after", "meanwhile", "stalled"]


def test_a_record_that_cannot_be_stored_takes_no_others_with_it(cluster):
    async def fail():
        async with writing(database) as (control, writer):
            await control.script("alter table audit rename to away")
            for each in (record("kept"), record("bad and kept", tool="\0")):
                with pytest.raises(ControlUnavailable):
                    await writer.record(each)
            await control.script("alter table away rename to audit")
            with suppress(asyncpg.DataError):
                await asyncio.gather(writer.record(record("bad", tool="\0")), writer.record(record("beside it")))
            await writer.check()

    database = cluster.database()
    asyncio.run(fail())
    assert stored(database) == ["beside it", "kept"]
