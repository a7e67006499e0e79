"""Provisioning a tenant's database, and trying its reader."""

from dataclasses import replace

import asyncpg

from app.core.model import Database
from app.postgres.provision import registration
from tests.support.tools import run


def provision(tenant, admin, *schemas, hide=(), write_url=None):
    return tenant.add_database(Database("main", admin.url, write_url, schemas), provision=True, hide=hide)[0]


def provision_again(tenant, admin, *, hide=(), unhide=(), **changes):
    snapshot = tenant.snapshot()
    database = replace(snapshot.databases[0], url=admin.url, **changes)
    return run(registration.save(tenant.control, snapshot, database, provision=True, hide=hide, unhide=unhide))[0]


def as_reader(tenant, statement):
    """Straight to PostgreSQL, so that only the role's privileges stand in the way."""

    async def fetch(url):
        connection = await asyncpg.connect(url.partition("?")[0])
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()

    try:
        return run(fetch(tenant.snapshot().databases[0].url))
    except asyncpg.InsufficientPrivilegeError:
        return "denied"
