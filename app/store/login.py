"""Logging in with asyncpg, with exactly what a connection string says, and why a login failed."""

import ssl
from dataclasses import replace
from typing import Any

import asyncpg

from app.core.dsn import Dsn
from app.core.errors import Code, Failure
from app.crypto.tls import tls_context

LOGIN_SECONDS = 5
# asyncpg raises InternalClientError for a query that follows a server's goodbye before the socket has closed.
DRIVER_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
CHECK_THE_DSN = "Check that it is running, and that the connection string and its password are right."
TLS_CHOICES = (
    "In the connection string, add sslrootcert=FILE to trust your provider's or your own CA, sslmode=require to "
    "encrypt without checking who answers, or sslmode=disable on a network that you trust."
)


async def log_in(dsn: Dsn, **options: Any) -> "asyncpg.Connection[Any]":
    if dsn.channel_binding:
        # asyncpg cannot bind. A verified certificate is the other proof that nobody stands between.
        dsn = replace(dsn, sslmode="verify-full")
    try:
        # asyncpg fills anything left out from PG* variables and files in the home folder.
        connection: asyncpg.Connection[Any] = await asyncpg.connect(  # type: ignore[call-overload]
            host=dsn.host,
            port=dsn.port,
            user=dsn.user,
            password=dsn.password,
            database=dsn.dbname,
            ssl=await tls_context(dsn) or False,
            direct_tls=False,
            target_session_attrs="any",
            krbsrvname="postgres",
            gsslib="gssapi",
            server_settings={"options": dsn.options} if dsn.options else {},
            timeout=LOGIN_SECONDS,
            **options,
        )
    except (UnicodeError, *DRIVER_ERRORS) as error:
        # asyncpg's own `prefer` would read client certificates from the home folder.
        if dsn.may_skip_tls and "rejected SSL upgrade" in str(error):
            return await log_in(replace(dsn, sslmode="disable"), **options)
        raise login_failed(error) from None
    return connection


def cannot_connect(reason: str, hint: str = CHECK_THE_DSN) -> Failure:
    return Failure(Code.DATABASE_UNAVAILABLE, f"Cannot connect to the database: {reason.rstrip('.')}.", hint)


def login_failed(error: Exception) -> Failure:
    match error:
        case TimeoutError():
            return cannot_connect(f"it did not answer in {LOGIN_SECONDS} s")
        case ssl.SSLCertVerificationError():
            return cannot_connect(f"its certificate was not accepted ({error.verify_message.rstrip('.')})", TLS_CHOICES)
        case ConnectionRefusedError() | FileNotFoundError():
            return cannot_connect("nothing is listening at its address")
        case asyncpg.ConnectionDoesNotExistError() | EOFError():
            return cannot_connect("the server at its address hung up, and may not be PostgreSQL")
        case OSError(strerror=str(text)):
            return cannot_connect(text)
        case _:
            return cannot_connect(str(error).partition("\n")[0])
