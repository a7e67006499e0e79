"""Checks of the settings, the issuers, the control database and each tenant's databases. They change no stored data."""

import asyncio
import difflib
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import asyncpg
from dotenv import dotenv_values

from app.control import secrets, tenants
from app.control.database import POOL_SIZE, QUERY_SECONDS, Control, connect_to_control
from app.control.migrate import MIGRATIONS, migrate
from app.core.clients import DEFAULT_URL
from app.core.errors import ControlUnavailable, Failure
from app.core.model import Database, Tenant
from app.core.settings import LOOPBACK_HOSTS, Settings, is_secure
from app.identity.fetching import FetchFailed
from app.identity.issuer import Issuer
from app.server.findings import Finding
from app.server.storage import open_control, with_storage
from app.server.telemetry import require_exporter
from app.tenantdb import registration
from app.transport.origins import host_name
from app.web.oidc import CALLBACK_PATH

NOTIFY_SECONDS = 5
_SETTINGS, _CONTROL = "settings", "control database"
_OLDEST_POSTGRES = 14
# A pool each for calls and their audit, for tasks and for the console, and one connection that listens.
_CONNECTIONS_A_PROCESS = 3 * POOL_SIZE + 1
_DATABASES_AT_ONCE = 10
_DATABASE_SECONDS = 30
_SIGN_IN_ENDPOINTS = ("authorization_endpoint", "token_endpoint")
_NO_POOLER = "Connect directly, or through a pooler in session mode."


def check_settings(settings: Settings) -> Iterator[Finding]:
    yield Finding("ok", _SETTINGS, f"They load. Clients use {settings.public_url or 'a loopback address'}.")
    known = [name.upper() for name in Settings.model_fields]
    for name in sorted({name.upper() for name in (*os.environ, *dotenv_values(".env", encoding="utf-8-sig"))}):
        if name.startswith("GATEPOST_") and (field := name.removeprefix("GATEPOST_")) not in known:
            close = difflib.get_close_matches(field, known, n=1)
            fix = f"Did you mean GATEPOST_{close[0]}?" if close else "See docs/settings.md."
            yield Finding("warning", _SETTINGS, f"{name} is not a setting, so it has no effect.", fix)
    public = urlsplit(settings.public_url or "")
    if public.scheme == "http" and public.hostname not in LOOPBACK_HOSTS:
        message = "GATEPOST_PUBLIC_URL is plain HTTP, so tokens and rows cross the network in the clear."
        yield Finding("warning", _SETTINGS, message, "Put a proxy that terminates TLS in front, and use https://.")
    if public.scheme == "https" and not settings.trusted_proxies:
        message = "No proxy is trusted, so the audit log will give the proxy's address for every client."
        yield Finding("warning", _SETTINGS, message, "Set GATEPOST_TRUSTED_PROXIES to the proxy's address or network.")
    yield from _check_oauth(settings)
    if len(settings.secret_key) > 1:
        message = "GATEPOST_SECRET_KEY holds several keys, so a rotation is unfinished."
        yield Finding("warning", _SETTINGS, message, "Follow the key rotation steps in docs/operations.md.")
    if settings.otel_endpoint:
        try:
            require_exporter()
        except Failure as failure:
            yield Finding.of(_SETTINGS, failure)


def _check_oauth(settings: Settings) -> Iterator[Finding]:
    public_url = settings.public_url
    if public_url and settings.offers_oauth and not is_secure(public_url):
        yield Finding("problem", _SETTINGS, "OAuth needs HTTPS.", "Make GATEPOST_PUBLIC_URL an https:// address.")
    if public_url and urlsplit(public_url).hostname in map(host_name, settings.token_only_hosts):
        message = "The public host is token-only, so nobody can sign in or open the console."
        yield Finding("problem", _SETTINGS, message, "Give GATEPOST_TOKEN_ONLY_HOSTS a second name for the gateway.")
    if settings.oidc_client_id in settings.jwt_audience:
        message = "GATEPOST_JWT_AUDIENCE includes the OIDC client's id, so its ID tokens pass as access tokens."
        yield Finding("warning", _SETTINGS, message, "Give the gateway's API an audience of its own.")


async def check_issuers(settings: Settings) -> AsyncIterator[Finding]:
    callback = f"{settings.public_url or DEFAULT_URL}{CALLBACK_PATH}"
    for name, url, endpoints, reminder in (
        ("JWT", settings.jwt_issuer, (), f"Tokens need the audience {' or '.join(settings.jwt_audience)}."),
        ("OIDC", settings.oidc_issuer, _SIGN_IN_ENDPOINTS, f"Its client must allow the redirect {callback}."),
    ):
        if not url:
            continue
        subject, issuer = f"{name} issuer", Issuer(url, (), settings)
        try:
            metadata, keys = await issuer.fetch()
            for endpoint in endpoints:
                issuer.endpoint(metadata, endpoint)
        except FetchFailed as failed:
            fix = f"Set GATEPOST_{name}_ISSUER to the `iss` of its tokens, and check that this machine can reach it."
            yield Finding("problem", subject, f"{url} cannot be used: {failed}.", fix)
        else:
            yield Finding("ok", subject, f"{url} answers. Signing keys: {len(keys)}. {reminder}")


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
                if await _is_behind(control):
                    yield Finding("problem", _CONTROL, "It lacks some migrations.", "Run `gatepost migrate`.")
                    return
                await migrate(control)  # With none to apply, this only compares checksums.
                await secrets.check_keys(control)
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
        turns = asyncio.Semaphore(_DATABASES_AT_ONCE)
        by_name = sorted(everyone.values(), key=lambda tenant: tenant.name)
        for check in [asyncio.create_task(_check_tenant(tenant, turns)) for tenant in by_name]:
            for finding in await check:
                yield finding


async def _check_server(control: Control) -> AsyncIterator[Finding]:
    ((major, connections, is_read_only, is_durable),) = await control.fetch(
        """select current_setting('server_version_num')::int / 10000, current_setting('max_connections'),
                  current_setting('transaction_read_only')::bool,
                  current_setting('fsync')::bool and current_setting('synchronous_commit') <> 'off'"""
    )
    capacity = f"It allows {connections} connections, and each gateway process uses up to {_CONNECTIONS_A_PROCESS}."
    yield Finding("ok", _CONTROL, f"{control.dsn.address} is PostgreSQL {major}. {capacity}")
    if major < _OLDEST_POSTGRES:
        yield Finding("problem", _CONTROL, "That version is too old.", f"Upgrade to {_OLDEST_POSTGRES} or later.")
    if not is_durable:
        message = "A crash can lose audit records that were reported as committed."
        yield Finding("warning", _CONTROL, message, "Turn fsync and synchronous_commit on.")
    if is_read_only:
        yield Finding("problem", _CONTROL, "It is read-only.", "Point GATEPOST_DATABASE_URL at the primary.")
    elif not await _delivers_notifications(control):
        message = "LISTEN does not work through this address, so gateways cannot hear of changes."
        yield Finding("problem", _CONTROL, message, _NO_POOLER)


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


async def _is_behind(control: Control) -> bool:
    if not await control.value("select to_regclass('gatepost_migration') is not null"):
        return True
    applied = {row["name"] for row in await control.fetch("select name from gatepost_migration")}
    return any(script.stem not in applied for script in MIGRATIONS.glob("*.sql"))


async def _check_tenant(tenant: Tenant, turns: asyncio.Semaphore) -> list[Finding]:
    if tenant.suspended:
        return [Finding("ok", tenant.name, "It is suspended, so its databases were not tried.")]
    if not tenant.databases:
        fix = f"Add one with `gatepost db add {tenant.name} NAME --url DSN`."
        return [Finding("warning", tenant.name, "It has no database.", fix)]
    async with turns:
        return [finding for database in tenant.databases for finding in await _check_database(tenant, database)]


async def _check_database(tenant: Tenant, database: Database) -> list[Finding]:
    subject = f"{tenant.name}/{database.name}"
    replace_it = f"To replace its URL: `gatepost db set {tenant.name} {database.name} --url -`."
    try:
        reports = await asyncio.wait_for(registration.check(database), _DATABASE_SECONDS)
    except Failure as failure:
        return [Finding("problem", subject, failure.message, f"{failure.hint} {replace_it}")]
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        reason = str(error) or f"no answer in {_DATABASE_SECONDS} s"
        return [Finding("problem", subject, f"It could not be inspected: {reason}.", "See that server's log.")]
    return [
        *(Finding("ok", subject, report.facts[0]) for report in reports),
        *(Finding("warning", subject, warning) for report in reports for warning in report.warnings),
    ]
