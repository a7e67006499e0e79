import asyncio
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import pytest

from app.core.dsn import parse_dsn
from app.core.errors import Failure
from app.core.model import Database
from app.manage.databases import put
from app.manage.specs import DatabaseChange
from app.postgres.driver.pools import Pools, Target
from app.postgres.provision import registration
from app.postgres.provision.rotation import rotate
from app.postgres.provision.session import Session
from app.store import databases
from tests.support.provisioning import provision_again
from tests.support.tools import run

# Dies with no chance to clean up, just after the given call of a function has returned.
KILLED = """
import asyncio, os, signal, sys
from app.cli.shell import managing
from app.manage.databases import rotate
from app.postgres.provision import rotation
from app.store import databases, tenants

tenant, name, calls = sys.argv[1:]
module = rotation if hasattr(rotation, name) else databases
real, left = getattr(module, name), iter(range(int(calls) - 1, -1, -1))

async def dying(*arguments):
    result = await real(*arguments)
    if not next(left):
        os.kill(os.getpid(), signal.SIGKILL)
    return result

async def main():
    async with managing() as manager:
        await rotate(manager, tenant, "main")

setattr(module, name, dying)
asyncio.run(main())
"""
STAGES = {
    "storing": ("set_passwords", 1),
    "stored": ("locked", 2),
    "role changed": ("_set_own_password", 1),
    "promoting": ("set_passwords", 2),
}


@pytest.fixture
def tenant(deployment):
    return deployment.tenant("")


def rotation(tenant, snapshot=None):
    return rotate(tenant.control, snapshot or tenant.snapshot(), "main", tenant.control.transaction)


def stored(tenant):
    return tenant.snapshot().databases[0]


def kill_at(stage, tenant):
    command = [sys.executable, "-c", KILLED, tenant.name, *map(str, STAGES[stage])]
    assert subprocess.run(command, env=tenant.deployment.environment(), cwd=tenant.deployment.folder).returncode == -9


def logs_in(url):
    async def attempt():
        try:
            async with await Session.open(parse_dsn(url)):
                return True
        except Failure:
            return False

    return run(attempt())


def assert_rotated(tenant, before):
    after = stored(tenant)
    assert (logs_in(before.url), logs_in(after.url), after.next_password) == (False, True, None)


@contextmanager
def calls_on_new_connections(tenant, *gateways):
    """Fails the block if any call fails. Each call's connection is ended, so that the next has to log in."""
    done, caller = Event(), tenant.caller()

    def call_until_done():
        backends = set()
        while not done.is_set():
            for gateway in gateways:
                [[backend]] = caller.via(gateway).rows("select pg_backend_pid()")
                backends.add(backend)
                tenant.database.fetch("select pg_terminate_backend($1, 5000)", backend)
        return backends

    with ThreadPoolExecutor() as background:
        calls = background.submit(call_until_done)
        try:
            yield
            time.sleep(0.5)
        finally:
            done.set()
        assert len(calls.result()) >= len(gateways)


def test_no_call_fails_on_either_replica(tenant, gateway, replica):
    with calls_on_new_connections(tenant, gateway, replica):
        for _ in range(15):
            before = stored(tenant)
            run(rotation(tenant))
            assert_rotated(tenant, before)


@pytest.mark.parametrize("stage", STAGES)
def test_a_killed_rotation_fails_no_call_and_the_next_finishes_it(tenant, gateway, replica, stage):
    before = stored(tenant)
    with calls_on_new_connections(tenant, gateway, replica):
        kill_at(stage, tenant)
        assert logs_in(before.url) == (stage in {"storing", "stored"})
        time.sleep(0.5)
        run(rotation(tenant))
    assert_rotated(tenant, before)


def test_several_at_once_leave_a_password_that_works(tenant):
    snapshot = tenant.snapshot()

    async def together():
        await asyncio.gather(*(rotation(tenant, snapshot) for _ in range(3)))

    run(together())
    assert_rotated(tenant, snapshot.databases[0])


def test_a_call_that_began_before_a_rotation_can_still_connect(tenant):
    snapshot = tenant.snapshot()
    run(rotation(tenant))

    async def connect_late():
        connection = await Pools(4, tenant.control).acquire(snapshot, Target(snapshot.databases[0]))
        try:
            return await connection.fetch_json("select to_json(1)", timeout=5)
        finally:
            await connection.close()

    assert run(connect_late()) == [1]


def test_saving_the_database_keeps_an_unfinished_rotation(tenant):
    before = stored(tenant)
    kill_at("role changed", tenant)
    password = stored(tenant).next_password
    run(registration.save(tenant.control, tenant.snapshot(), replace(stored(tenant), schemas=("public",))))
    provision_again(tenant, tenant.database)
    assert tenant.caller().rows("select 1") == [[1]]
    run(rotation(tenant))
    assert_rotated(tenant, before)
    assert parse_dsn(stored(tenant).url).password == password


def test_a_save_that_began_before_a_rotation_cannot_bring_the_old_password_back(tenant):
    before = stored(tenant)
    run(rotation(tenant))
    with pytest.raises(Failure, match="changed meanwhile"):
        run(databases.save(tenant.control, tenant.id, before, []))
    assert_rotated(tenant, before)


def test_another_reader_ends_an_unfinished_rotation_and_is_not_rotated(tenant):
    kill_at("role changed", tenant)
    own = Database("main", tenant.database.new_role().url)
    notes = run(put(tenant.deployment.manager, tenant.name, "main", DatabaseChange(url=own.url)))
    assert "password is removed" in notes[-1]
    with pytest.raises(Failure, match="did not provision"):
        run(rotation(tenant))
    assert (logs_in(own.url), stored(tenant).next_password) == (True, None)


def test_the_next_password_is_sealed_and_moves_to_a_new_key(own_deployment):
    tenant, key = own_deployment.tenant(""), secrets.token_hex(32)
    kill_at("role changed", tenant)
    assert stored(tenant).next_password not in own_deployment.database.value("select d::text from tenant_database d")
    own_deployment.cli("keys", "rotate", GATEPOST_SECRET_KEY=f"{key},{own_deployment.secret_key}")
    assert own_deployment.cli("db", "check", tenant.name, GATEPOST_SECRET_KEY=key).returncode == 0


def test_a_password_that_a_pooler_refuses_is_taken_back(tenant, monkeypatch):
    before, real = stored(tenant), Session.open

    async def only_the_listed_password(dsn):
        return await real(dsn if dsn == parse_dsn(before.url) else replace(dsn, password="unlisted"))

    with monkeypatch.context() as patch:
        patch.setattr(Session, "open", only_the_listed_password)
        with pytest.raises(Failure, match="keeps the one it had"):
            run(rotation(tenant))
    assert (stored(tenant).url, logs_in(before.url)) == (before.url, True)
