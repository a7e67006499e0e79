"""TLS for a PostgreSQL connection, as its connection string asks."""

import asyncio
import ssl
from functools import lru_cache
from pathlib import Path

from app.core.dsn import Dsn
from app.core.errors import invalid


async def tls_context(dsn: Dsn) -> ssl.SSLContext | None:
    """None where the connection is not encrypted."""
    if dsn.sslmode == "disable" or dsn.is_socket:
        return None
    files = "" if dsn.sslrootcert == "system" else dsn.sslrootcert, dsn.sslcert, dsn.sslkey
    try:
        changed = tuple(Path(name).stat().st_mtime_ns for name in files if name)
        # Loading the system's CAs takes many milliseconds.
        return await asyncio.to_thread(_load, dsn.sslmode, *files, changed)
    except OSError as error:
        raise invalid(
            f"A certificate or key file in the connection string cannot be loaded: {error.strerror}.",
            "It must be a PEM file that every gateway process can read at that path.",
        ) from None


@lru_cache(maxsize=32)
def _load(mode: str, authority: str, certificate: str, key: str, _changed: object) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify-full"
    if authority:
        context.load_verify_locations(authority)
    elif mode.startswith("verify"):
        context.load_default_certs()
    else:
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate, key or None, password="")
    return context
