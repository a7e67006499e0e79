"""What partitioning the audit log costs once, and retention each day. Run with `python -m bench.retention`."""

import asyncio
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app.core.dsn import parse_dsn
from app.crypto.keyring import Keyring
from app.store.audit_partitions import maintain
from app.store.control import Control
from app.store.migrate import MIGRATIONS, migrate
from bench import postgres
from bench.process import BenchError, as_program

# A day's share of 100 million records that are kept for 30 days.
_RECORDS, _RETENTION_DAYS = 3_400_000, 30
_DAY = "2020-01-01 00:00Z"
_FILL = f"""
insert into audit (time, request_id, method, outcome, tenant, actor, tool, arguments, duration_ms)
select '{_DAY}'::timestamptz + interval '1 day' * (n / {_RECORDS}::float8), 'request' || n, 'tools/call', 'ok',
       'team' || n % 50, 'member' || n % 199, 'query', '{{"statement":"select * from t where id = ' || n || '"}}', 1
from generate_series(0, {_RECORDS} - 1) n
"""
_AS_ONE_DAY = f"""
alter table audit detach partition audit_first;
alter table audit attach partition audit_first for values from ('{_DAY}') to ('2020-01-02 00:00Z')
"""


@contextmanager
def _timed(title: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"{title}: {time.perf_counter() - start:.2f} s", flush=True)


async def _measure(control: Control, released: Path) -> None:
    await migrate(control, released)
    await control.script(_FILL)
    await control.script("checkpoint")
    with _timed(f"Upgrading from 0.1.0 with {_RECORDS:,} records"):
        await migrate(control)
    await control.script(_AS_ONE_DAY)
    with _timed("Deleting them in one statement, before any vacuum"):
        await control.script("begin; delete from audit; rollback")
    with _timed("Removing them as retention does"):
        await maintain(control, _RETENTION_DAYS)
    if await control.value("select count(*) from audit"):
        raise BenchError("Retention left old records.")


async def main() -> None:
    with tempfile.TemporaryDirectory(prefix="gatepost-bench-", dir="/var/tmp") as name:
        folder = Path(name)
        released = shutil.copytree(MIGRATIONS, folder / "released", ignore=shutil.ignore_patterns("00[1-9]*"))
        with postgres.start(folder) as server:
            dsn = parse_dsn(server.admin_url(postgres.CONTROL))
            async with Control.open(dsn, Keyring([secrets.token_hex(32)]), timeout=None) as control:
                await _measure(control, released)


if __name__ == "__main__":
    with as_program():
        asyncio.run(main())
