"""Logging in to PostgreSQL with exactly what a connection string says."""

import ssl
from dataclasses import replace
from typing import Any

import asyncpg

from app.core.dsn import Dsn
from app.core.errors import Code, Failure

LOGIN_SECONDS = 5
# asyncpg raises InternalClientError for a query that follows a server's goodbye before the socket has closed.
DRIVER_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


async def log_in(dsn: Dsn, **options: Any) -> "asyncpg.Connection[Any]":
    try:
        connection: asyncpg.Connection[Any] = await asyncpg.connect(
            **dsn.connect_arguments(), timeout=LOGIN_SECONDS, **options
        )
    except (UnicodeError, *DRIVER_ERRORS) as error:
        # asyncpg's own `prefer` would read client certificates from the home folder.
        if dsn.sslmode in {"prefer", "allow"} and "rejected SSL upgrade" in str(error):
            return await log_in(replace(dsn, sslmode="disable"), **options)
        raise Failure(
            Code.DATABASE_UNAVAILABLE,
            f"Cannot connect to the database: {_reason(error)}.",
            "Check that it is running, and that the connection string and its password are right.",
        ) from None
    return connection


def _reason(error: Exception) -> str:
    match error:
        case TimeoutError():
            return f"it did not answer in {LOGIN_SECONDS} s"
        case ssl.SSLCertVerificationError():
            return f"its certificate was not accepted ({error.verify_message.rstrip('.')})"
        case ConnectionRefusedError() | FileNotFoundError():
            return "nothing is listening at its address"
        case asyncpg.ConnectionDoesNotExistError():
            return "the server at its address hung up, and may not be PostgreSQL"
        case OSError(strerror=str(text)):
            return text
        case _:
            return str(error).partition("\n")[0].rstrip(".")
