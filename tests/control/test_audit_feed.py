import asyncio
import json
import random
import secrets
import subprocess
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from app.core.audit import AuditRecord
from app.core.codec import dumps
from app.core.errors import Code, Failure
from app.core.settings import Settings
from app.server.storage import ready_control
from app.store import audit, audit_feed
from app.store.audit_writer import insert
from tests.support.postgres import binaries
from tests.support.tools import run

ALL = audit.Filter()


@pytest.fixture
def control(own_deployment):
    return own_deployment.control


def record(label, **fields):
    return AuditRecord(datetime.now(UTC), label, "tools/call", "ok")._replace(**fields)


def labels(records):
    return [each["request_id"] for each in records]


async def drain(control, only=ALL, after=None, limit=1000):
    found, has_more = [], True
    while has_more:
        records, after, has_more = await audit_feed.read(control, only, after, limit)
        found += records
    return labels(found), after


@asynccontextmanager
async def rolled_back(control):
    with suppress(LookupError):
        async with control.transaction() as transaction:
            yield transaction
            raise LookupError


def test_a_record_that_commits_late_is_not_passed(control):
    async def scenario():
        await insert(control, [record("early")])
        async with control.transaction() as slow:
            await insert(slow, [record("late", time=datetime.now(UTC) - timedelta(hours=1))])
            await insert(control, [record("quick")])
            found, cursor = await drain(control)
            assert found == ["early"]
            assert await audit_feed.read(control, ALL, cursor, 10) == ([], cursor, False)
        assert (await drain(control, after=cursor))[0] == ["late", "quick"]

    run(scenario())


def test_a_rollback_and_unrelated_transactions_do_not_stall_it(control, deployment):
    async def scenario():
        async with rolled_back(control) as undone:
            await insert(undone, [record("undone")])
        await insert(control, [record("kept")])
        async with control.transaction() as here, rolled_back(deployment.control) as elsewhere:
            await here.script("create table unrelated as select count(*) from audit")
            await insert(elsewhere, [record("another deployment's")])
            assert (await drain(control))[0] == ["kept"]

    run(scenario())


def test_concurrent_writers_records_each_come_once(control):
    committed, chance = [], random.Random(1)

    async def write():
        for _ in range(60):
            label, commits = secrets.token_hex(8), chance.random() < 0.8
            async with control.transaction() if commits else rolled_back(control) as transaction:
                await insert(transaction, [record(label)])
                await asyncio.sleep(chance.random() / 30)
            committed.extend([label] * commits)

    async def scenario():
        writers, found, cursor = asyncio.gather(*(write() for _ in range(4))), [], None
        while not writers.done():
            more, cursor = await drain(control, after=cursor, limit=7)
            found += more
        await writers
        assert found
        assert sorted(found + (await drain(control, after=cursor))[0]) == sorted(committed)

    run(scenario())


def test_a_tenant_gets_only_its_own_and_the_cursor_passes_the_rest(control):
    others = [record("theirs", tenant="other")] * (audit.PAGE + 1)
    run(insert(control, [*others, record("a", tenant="acme"), *others, record("b", tenant="acme"), others[0]]))
    only = audit.Filter(tenant="acme")
    assert run(audit_feed.read(control, only, None, 10)) == ([], str(audit.PAGE), True)
    assert run(drain(control, only, limit=1)) == (["a", "b"], run(audit_feed.latest_cursor(control)))


def test_a_page_is_bounded_in_bytes_and_resumes_from_any_record(control):
    run(insert(control, [record(label, arguments=dumps("x" * 600_000)) for label in "abcde"]))
    page = run(audit_feed.read(control, ALL, None, 100))
    assert (labels(page.records), page.has_more) == (["a", "b"], True)
    assert run(drain(control, after=page.records[0]["cursor"]))[0] == list("bcde")


def test_a_cursor_survives_a_restore_by_an_ordinary_owner(own_deployment, control, cluster, tmp_path):
    run(insert(control, [record("read")]))
    _, cursor = run(drain(control))
    run(insert(control, [record("unread")]))
    dump, owner = tmp_path / "dump.sql", cluster.database().new_owner()
    subprocess.run([binaries() / "pg_dump", "--no-owner", "-f", dump, own_deployment.database.url], check=True)
    owner.load(dump)

    async def scenario():
        settings = Settings(database_url=owner.url, secret_key=[own_deployment.secret_key], _env_file=None)
        async with ready_control(settings) as restored:
            async with restored.transaction() as slow:
                await insert(slow, [record("late")])
                await insert(restored, [record("quick")])
                found, later = await drain(restored, after=cursor)
            assert (found, (await drain(restored, after=later))[0]) == (["unread"], ["late", "quick"])
            assert await audit_feed.read(restored, ALL, "4", 1) == ([], "4", False)

    run(scenario())


@pytest.mark.parametrize("cursor", ["", "-1", "1.5", "x", "1\n", "9" * 18, "9" * 30])
def test_a_bad_cursor_is_refused(deployment, cursor):
    with pytest.raises(Failure) as refused:
        run(audit_feed.read(deployment.control, ALL, cursor, 10))
    assert refused.value.code == Code.INVALID_ARGUMENTS


def test_the_command_resumes_and_stops_at_a_time(own_deployment, control):
    run(insert(control, [record(str(day), time=datetime(2020, 1, day, tzinfo=UTC)) for day in (3, 1, 2)]))
    run(insert(control, [record("now")]))

    def shown(*options):
        return labels(own_deployment.listing("audit", *options))

    first = own_deployment.cli("audit", "--after", 0, "--limit", 2)
    assert labels(map(json.loads, first.stdout.splitlines())) == ["3", "1"]
    assert shown("--after", first.stderr.split()[-1], "--until", "1h") == ["2"]
    assert shown("--until", "2020-01-03") == shown("--until", "2020-01-03T01:00+01:00", "--limit", 0) == ["1", "2"]
