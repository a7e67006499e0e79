"""Changing a provisioned reader's password while calls go on.

The new password is stored beside the old one before the role gets it, so one of the two always works. A gateway whose
login is refused reads both again (see `Pools`), so nothing has to wait for the gateways to hear of the change.
"""

import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from app.core.dsn import parse_dsn, with_password
from app.core.errors import Code, Failure, invalid
from app.core.model import Database, Tenant
from app.postgres.driver.connection import setting
from app.postgres.driver.role_name import provisioned_name
from app.postgres.provision.reader import set_password, with_working_password
from app.postgres.provision.session import Session
from app.store import databases
from app.store.control import Control

# The database's record stays locked meanwhile.
_BRIEFLY = {"statement_timeout": "3s"}


async def rotate(
    control: Control, tenant: Tenant, name: str, recorded: Callable[[], AbstractAsyncContextManager[Control]]
) -> None:
    """Finishes a rotation that was begun, or else makes a new one."""
    async with control.transaction() as transaction:
        database = await databases.locked(transaction, tenant.id, name)
        if not (role := provisioned_name(database)):
            raise invalid(
                f"Gatepost did not provision the reader of {database.name}, so it does not change its password.",
                "Change it yourself, and give the new connection string to `gatepost db set --url`.",
            )
        password = database.next_password or secrets.token_urlsafe(32)
        await databases.set_passwords(transaction, tenant.id, replace(database, next_password=password))

    async with recorded() as transaction:
        database = await databases.locked(transaction, tenant.id, name)
        if provisioned_name(database) != role:
            raise invalid(f"Database {database.name} has just been given another reader.", "Run the command again.")
        if database.next_password != password:
            return  # Another run has finished it.
        await _change_role(database, role, password)
        rotated = replace(database, url=with_password(database.url, password), next_password=None)
        await databases.set_passwords(transaction, tenant.id, rotated)


async def _change_role(database: Database, role: str, password: str) -> None:
    dsn = parse_dsn((await with_working_password(database)).url)
    async with await Session.open(dsn) as reader:
        await _set_own_password(reader, role, password)
        try:
            async with await Session.open(replace(dsn, password=password)):
                pass
        except Failure as failure:
            await _set_own_password(reader, role, dsn.password)
            raise Failure(
                Code.DATABASE_UNAVAILABLE,
                f"The new password did not work, so the role keeps the one it had. {failure.message}",
                "Run the command again. A pooler must look passwords up in the server, and not in a list of its own.",
            ) from None


async def _set_own_password(reader: Session, role: str, password: str) -> None:
    try:
        await reader.run("begin read write", setting(_BRIEFLY), *set_password(role, password), "commit")
    except Failure as failure:
        # The server's detail and hint are left out, since a password check of its own could quote the statement.
        raise Failure(
            failure.code,
            f"The reader could not change its password: {failure.message.replace(password, '[redacted]')}",
            "Calls go on meanwhile. Run the command again, with the reader on a primary and not on a standby.",
        ) from None
