"""Finds the control database, starting the private one if need be, and opens it ready for use."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from app.core.dsn import parse_dsn
from app.core.errors import Failure, invalid
from app.core.settings import Settings
from app.crypto.keyring import Keyring
from app.store import secrets
from app.store.control import POOL_SIZE, Control
from app.store.migrate import migrate

# The most that one gateway process opens: a pool each for calls, tasks and the console, and two of its own.
CONTROL_CONNECTIONS = 3 * POOL_SIZE + 2


@contextmanager
def with_storage(settings: Settings) -> Iterator[Settings]:
    """The same settings, with a control database and a secret key filled in."""
    if settings.database_url:
        if not settings.secret_key:
            raise invalid(
                "GATEPOST_SECRET_KEY is required with GATEPOST_DATABASE_URL.",
                "Make one with `openssl rand -hex 32`, and keep it with your backups.",
            )
        yield settings
        return
    from app.server.private_postgres import PrivatePostgres  # POSIX only.

    with PrivatePostgres(settings.data_dir).running() as (dsn, stored_key):
        yield settings.model_copy(update={"database_url": dsn.url, "secret_key": [*settings.secret_key, stored_key]})


@asynccontextmanager
async def open_control(settings: Settings, *, timeout: float | None) -> AsyncIterator[Control]:
    try:
        dsn = parse_dsn(settings.database_url or "")
    except Failure as failure:
        raise invalid(f"GATEPOST_DATABASE_URL is not valid. {failure.message}", failure.hint) from None
    async with Control.open(dsn, Keyring(settings.secret_key), timeout=timeout) as control:
        yield control


@asynccontextmanager
async def ready_control(settings: Settings) -> AsyncIterator[Control]:
    """Migrated, with a key that opens its secrets, and with no time limit on queries."""
    async with open_control(settings, timeout=None) as control:
        await migrate(control)
        await secrets.check_keys(control)
        yield control
