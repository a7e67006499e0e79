"""Logging in to a tenant's database, never with less protection than its connection string asks for."""

import asyncio
import hashlib
from typing import NamedTuple

from app.core.dsn import Dsn
from app.crypto.tls import tls_context
from app.postgres.driver import wire
from app.postgres.driver.scram import Scram
from app.store.login import LOGIN_SECONDS, TLS_CHOICES, cannot_connect, login_failed

_OK, _CLEARTEXT, _MD5, _SASL = 0, 3, 5, 10
_MAX_MESSAGE_BYTES = 30_000


class Socket(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def receive(self) -> tuple[bytes, bytes]:
        header = await self.reader.readexactly(5)
        if not 4 <= (size := int.from_bytes(header[1:])) <= _MAX_MESSAGE_BYTES:
            raise EOFError
        kind, body = header[:1], await self.reader.readexactly(size - 4)
        if kind == b"E":
            error = wire.server_error(body)
            refusal = cannot_connect(error.message.partition("\n")[0])
            refusal.details["sqlstate"] = error.sqlstate
            raise refusal
        return kind, body

    async def authentication_request(self) -> tuple[int, bytes]:
        kind, body = await self.receive()
        if kind != b"R":
            raise EOFError
        return int.from_bytes(body[:4]), body[4:]


class Login(NamedTuple):
    socket: Socket
    cancel_key: bytes
    """The backend's process id, and then a secret."""


async def log_in(dsn: Dsn) -> Login:
    try:
        async with asyncio.timeout(LOGIN_SECONDS):
            socket = await _open(dsn)
            try:
                return await _start_session(socket, dsn)
            except BaseException:
                socket.writer.transport.abort()
                raise
    except (OSError, EOFError, ValueError) as error:
        raise login_failed(error) from None


async def cancel_statement(dsn: Dsn, cancel_key: bytes) -> None:
    socket = await _open(dsn)
    try:
        socket.writer.write(wire.cancel_request(cancel_key))
        await socket.reader.read(1)  # The server hangs up once it has passed the request on.
    finally:
        socket.writer.transport.abort()


async def _open(dsn: Dsn) -> Socket:
    context = await tls_context(dsn)
    if dsn.is_socket:
        return Socket(*await asyncio.open_unix_connection(f"{dsn.host}/.s.PGSQL.{dsn.port}"))
    reader, writer = await asyncio.open_connection(dsn.host, dsn.port)
    try:
        if context:
            writer.write(wire.TLS_REQUEST)
            # More than one byte is read, so that nothing sent in the clear can pass for encrypted.
            match await reader.read(100):
                case b"S":
                    await writer.start_tls(context, server_hostname=dsn.host)
                case b"N" if not dsn.may_skip_tls:
                    raise cannot_connect(f"it rejected SSL, which sslmode={dsn.sslmode} needs", TLS_CHOICES)
                case answer if answer != b"N":
                    raise EOFError
    except BaseException:
        writer.transport.abort()
        raise
    return Socket(reader, writer)


async def _start_session(socket: Socket, dsn: Dsn) -> Login:
    parameters = {"user": dsn.user, "database": dsn.dbname, "client_encoding": "UTF8", "options": dsn.options}
    socket.writer.write(wire.startup({name: value for name, value in parameters.items() if value}))
    await _authenticate(socket, dsn)
    cancel_key = b""
    while True:
        kind, body = await socket.receive()
        if kind == b"K":
            cancel_key = body
        elif kind == b"Z":
            return Login(socket, cancel_key)


async def _authenticate(socket: Socket, dsn: Dsn) -> None:
    method, data = await socket.authentication_request()
    tls = socket.writer.get_extra_info("ssl_object")
    if dsn.channel_binding and not (tls and method == _SASL and b"SCRAM-SHA-256-PLUS\0" in data):
        raise cannot_connect(
            "channel_binding=require needs SCRAM over TLS, and the server does not offer that",
            "Turn them on in the server, or put sslmode=verify-full in its place.",
        )
    if method == _OK:
        return
    if method == _SASL:
        await _scram(socket, Scram(dsn.password, tls.getpeercert(True) if dsn.channel_binding else None))
    elif method == _MD5:
        stored = hashlib.md5((dsn.password + dsn.user).encode()).hexdigest().encode()
        socket.writer.write(wire.password(b"md5%b\0" % hashlib.md5(stored + data).hexdigest().encode()))
    elif method == _CLEARTEXT:
        socket.writer.write(wire.password(dsn.password.encode() + b"\0"))
    else:
        raise cannot_connect("it asks for a kind of login other than a password or a certificate")
    if (await socket.authentication_request())[0] != _OK:
        raise EOFError


async def _scram(socket: Socket, scram: Scram) -> None:
    first = scram.first_message()
    socket.writer.write(wire.password(scram.mechanism + b"\0" + len(first).to_bytes(4) + first))
    _, challenge = await socket.authentication_request()
    # Deriving the key takes milliseconds, or as long as the server likes.
    socket.writer.write(wire.password(await asyncio.to_thread(scram.answer, challenge)))
    scram.verify((await socket.authentication_request())[1])
