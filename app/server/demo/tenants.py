"""Creates the demo's databases, roles, tenants and tokens. A second run keeps what the first made."""

from dataclasses import replace
from datetime import timedelta
from importlib.resources import files

import asyncpg

from app.control import tenants, tokens
from app.control.database import Control
from app.control.login import log_in
from app.core.errors import Code, Failure
from app.core.model import Database
from app.tenantdb import registration

ACTOR = "demo"
TOKEN_LIFE = timedelta(days=7)
_DATA = {"demo-realty": "listings.sql", "demo-shop": "orders.sql"}


async def set_up(control: Control) -> dict[str, str]:
    """A new token for each demo tenant."""
    try:
        return {name: await _tenant(control, name, script) for name, script in _DATA.items()}
    except asyncpg.InsufficientPrivilegeError:
        raise Failure(
            Code.FORBIDDEN,
            "The demo creates databases and roles, which the control database's role may not do.",
            "Give it CREATEDB and CREATEROLE, or unset GATEPOST_DATABASE_URL to use a private PostgreSQL.",
        ) from None


async def _tenant(control: Control, name: str, script: str) -> str:
    dsn = replace(control.dsn, dbname=f"gatepost_{name.replace('-', '_')}")
    if not await control.value("select true from pg_database where datname = $1", dsn.dbname):
        await control.script(f"create database {dsn.dbname}")
    owner = await log_in(dsn)
    try:
        if not await owner.fetchval("select true from pg_tables where schemaname = 'public'"):
            await owner.execute(f"revoke all on database {dsn.dbname} from public")
            await owner.execute((files(__package__) / script).read_text(encoding="utf-8"))
    finally:
        await owner.close()

    if not await control.value("select true from tenant where name = $1", name):
        await tenants.add(control, name)
    tenant = await tenants.get(control, name)
    if not tenant.databases:
        await registration.add(control, tenant, Database("main", dsn.url), provision=True)
    return await tokens.create(control, tenant.id, ACTOR, life=TOKEN_LIFE, label="demo")
