import asyncio
import shutil
from contextlib import AsyncExitStack
from dataclasses import replace

import asyncpg
import pytest

from app.core.dsn import parse_dsn
from app.core.errors import Failure
from app.crypto.keyring import Keyring
from app.store.control import Control
from app.store.migrate import MIGRATIONS, migrate

NAMES = sorted(path.stem for path in MIGRATIONS.glob("*.sql"))


def opened(database):
    return Control.open(parse_dsn(database.url), Keyring(["k" * 32]), timeout=None)


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
async def test_concurrent_starts_apply_each_migration_once(cluster, isolation):
    database = cluster.database()
    database.execute(f"alter database {database.name} set default_transaction_isolation = '{isolation}'")
    async with AsyncExitStack() as stack:
        controls = [await stack.enter_async_context(opened(database)) for _ in range(6)]
        await asyncio.gather(*(control.value("select 1") for control in controls))
        assert sorted(await asyncio.gather(*map(migrate, controls))) == [[]] * 5 + [NAMES]


async def test_an_upgrade_is_all_or_nothing_and_an_older_release_still_starts(cluster, tmp_path):
    database, newer = cluster.database(), shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    (newer / "9998_good.sql").write_text("create table added ()")
    (newer / "9999_bad.sql").write_text("select 1 / 0")
    async with opened(database) as control:
        await migrate(control)
        with pytest.raises(asyncpg.DivisionByZeroError):
            await migrate(control, newer)
        (newer / "9999_bad.sql").unlink()
        assert await migrate(control, newer) == ["9998_good"]
        assert await migrate(control) == []

        (newer / "9998_good.sql").write_text("create table edited ()")
        with pytest.raises(Failure, match="9998_good differs"):
            await migrate(control, newer)


async def test_a_database_that_cannot_serve_says_what_to_change(cluster):
    in_use = cluster.database("create table tenant (); revoke create on schema public from public")
    cluster.superuser.execute(f"create database {in_use.name}_latin encoding 'LATIN1' template template0")
    unfit = {
        "an empty database": in_use,
        "the database's owner": in_use.new_role(),
        "ENCODING 'UTF8'": replace(in_use, name=f"{in_use.name}_latin"),
    }
    for words, database in unfit.items():
        async with opened(database) as control:
            with pytest.raises(Failure, match=words):
                await migrate(control)
