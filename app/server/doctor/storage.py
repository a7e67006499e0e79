"""Checks of the control database, and of each tenant's databases."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import asyncpg

from app.core.errors import ControlUnavailable, Failure
from app.core.model import Database, Tenant
from app.core.settings import Settings
from app.core.text import counted
from app.postgres.provision import registration
from app.server.doctor.findings import Finding
from app.server.storage import CONTROL_CONNECTIONS, open_control, with_storage
from app.store import secrets, tenants
from app.store.audit_writer import try_writing
from app.store.control import QUERY_SECONDS, Control, connect_to_control
from app.store.feed import processes_refusing_calls
from app.store.login import DRIVER_ERRORS
from app.store.migrate import pending

NOTIFY_SECONDS = 5
_CONTROL = "control database"
_OLDEST_POSTGRES = 14
_DATABASES_AT_ONCE = 10
_DATABASE_SECONDS = 30
_NO_POOLER = "Connect directly, or through a pooler in session mode."


async def check_storage(settings: Settings) -> AsyncIterator[Finding]:
    if not settings.database_url and not (settings.data_dir / "postgres").exists():
        message = f"GATEPOST_DATABASE_URL is not set, and {settings.data_dir} holds no private database."
        yield Finding("warning", _CONTROL, message, "To run a gateway here, set it or let `gatepost serve` create one.")
        return
    try:
        with with_storage(settings) as complete:
            async with open_control(complete, timeout=QUERY_SECONDS) as control:
                async for finding in _check_server(control):
                    yield finding
                if await pending(control):
                    yield Finding("problem", _CONTROL, "It lacks some migrations.", "Run `gatepost migrate`.")
                    return
                await secrets.check_keys(control)
                async for finding in _check_serving(control):
                    yield finding
                everyone = await tenants.load(control, [row["id"] for row in await control.fetch("table tenant")])
    except Failure as failure:
        yield Finding.of(_CONTROL, failure)
    except ControlUnavailable as outage:
        yield Finding("problem", _CONTROL, str(outage), "Check GATEPOST_DATABASE_URL, and that the server is running.")
    except asyncpg.InsufficientPrivilegeError as error:
        yield Finding("problem", _CONTROL, f"{error}.", "Use the role that owns the control database.")
    except (asyncpg.DuplicatePreparedStatementError, asyncpg.InvalidSQLStatementNameError):
        yield Finding("problem", _CONTROL, "Prepared statements do not work through this address.", _NO_POOLER)
    except asyncpg.PostgresError as error:
        yield Finding("problem", _CONTROL, f"It could not be inspected: {error.args[0]}.", "See that server's log.")
    else:
        yield Finding("ok", _CONTROL, "It is migrated, and GATEPOST_SECRET_KEY opens its secrets.")
        semaphore = asyncio.Semaphore(_DATABASES_AT_ONCE)
        by_name = sorted(everyone.values(), key=lambda tenant: tenant.name)
        for check in [asyncio.create_task(_check_tenant(tenant, semaphore)) for tenant in by_name]:
            for finding in await check:
                yield finding


async def _check_server(control: Control) -> AsyncIterator[Finding]:
    ((major, connections, is_read_only, is_durable),) = await control.fetch(
        """select current_setting('server_version_num')::int / 10000, current_setting('max_connections'),
                  current_setting('transaction_read_only')::bool,
                  current_setting('fsync')::bool and current_setting('synchronous_commit') <> 'off'"""
    )
    capacity = f"It allows {connections} connections, and each gateway process uses up to {CONTROL_CONNECTIONS}."
    yield Finding("ok", _CONTROL, f"{control.dsn.address} is PostgreSQL {major}. {capacity}")
    if major < _OLDEST_POSTGRES:
        yield Finding("problem", _CONTROL, "That version is too old.", f"Upgrade to {_OLDEST_POSTGRES} or later.")
    if not is_durable:
        message = "A crash can lose audit records that were reported as committed."
        yield Finding("warning", _CONTROL, message, "Turn fsync and synchronous_commit on.")
    if not is_read_only and not await _delivers_notifications(control):
        message = "LISTEN does not work through this address, so gateways cannot hear of changes."
        yield Finding("problem", _CONTROL, message, _NO_POOLER)


async def _check_serving(control: Control) -> AsyncIterator[Finding]:
    if refusing := await processes_refusing_calls(control):
        message = f"Calls are being refused by {counted(refusing, 'gateway process', 'gateway processes')}."
        yield Finding("problem", _CONTROL, message, "Look for `control database lost` in the gateways' logs.")
    try:
        await try_writing(control)
    except (ControlUnavailable, asyncpg.PostgresError) as error:
        is_read_only = isinstance(error.__cause__, asyncpg.ReadOnlySQLTransactionError)
        fix = "Point GATEPOST_DATABASE_URL at the primary." if is_read_only else "Check its disk, locks and grants."
        message = f"The audit log cannot be written, so every call is refused: {str(error).splitlines()[0]}"
        yield Finding("problem", _CONTROL, message, fix)


async def _delivers_notifications(control: Control) -> bool:
    heard = asyncio.Event()
    listener = await connect_to_control(control.dsn, command_timeout=QUERY_SECONDS)
    try:
        with suppress(TimeoutError, asyncpg.PostgresError):
            await listener.add_listener("gatepost_doctor", lambda *_: heard.set())
            await control.script("notify gatepost_doctor")
            await asyncio.wait_for(heard.wait(), NOTIFY_SECONDS)
    finally:
        listener.terminate()
    return heard.is_set()


async def _check_tenant(tenant: Tenant, semaphore: asyncio.Semaphore) -> list[Finding]:
    if tenant.suspended:
        return [Finding("ok", tenant.name, "It is suspended, so its databases were not tried.")]
    if not tenant.databases:
        fix = f"Add one with `gatepost db add {tenant.name} NAME --url DSN`."
        return [Finding("warning", tenant.name, "It has no database.", fix)]
    async with semaphore:
        return [finding for database in tenant.databases for finding in await _check_database(tenant, database)]


async def _check_database(tenant: Tenant, database: Database) -> list[Finding]:
    subject = f"{tenant.name}/{database.name}"
    replace_it = f"To replace its URL: `gatepost db set {tenant.name} {database.name} --url -`."
    try:
        reports = await asyncio.wait_for(registration.check(database), _DATABASE_SECONDS)
    except Failure as failure:
        return [Finding("problem", subject, failure.message, f"{failure.hint} {replace_it}")]
    except DRIVER_ERRORS as error:
        reason = str(error) or f"no answer in {_DATABASE_SECONDS} s"
        return [Finding("problem", subject, f"It could not be inspected: {reason}.", "See that server's log.")]
    return [
        *(Finding("ok", subject, report.facts[0]) for report in reports),
        *(Finding("warning", subject, warning) for report in reports for warning in report.warnings),
    ]
