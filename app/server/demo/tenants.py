"""Creates the demo's databases, roles, tenants and tokens. A second run keeps what the first made."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import asyncpg

from app.core.dsn import Dsn
from app.core.errors import Code, Failure
from app.core.model import Role
from app.features.packs.file import PackFile
from app.manage import databases, members, packs, tenants, tokens
from app.manage.operation import Manager
from app.manage.specs import DatabaseChange, MemberSpec, TenantSettings, TokenSpec
from app.server.demo import data
from app.store.control import Control
from app.store.login import log_in

ACTOR = "demo"


class DemoTenant(NamedTuple):
    name: str
    load: Callable[["asyncpg.Connection[Any]"], Awaitable[None]]
    pack: str
    role: Role


REALTY = DemoTenant("demo-realty", data.load_listings, "real-estate", "reader")
SHOP = DemoTenant("demo-shop", data.load_orders, "orders", "admin")


async def set_up(manager: Manager) -> dict[str, str]:
    """A new token for each demo tenant."""
    try:
        return {demo.name: await _token(manager, demo) for demo in (REALTY, SHOP)}
    except asyncpg.InsufficientPrivilegeError:
        raise Failure(
            Code.FORBIDDEN,
            "The demo creates databases and roles, which the control database's role may not do.",
            "Give it CREATEDB and CREATEROLE, or unset GATEPOST_DATABASE_URL to use a private PostgreSQL.",
        ) from None


async def owner_dsn(control: Control, demo: DemoTenant) -> Dsn:
    """The control database's own login to the tenant's database, which is created if it is missing."""
    dsn = replace(control.dsn, dbname=f"gatepost_{demo.name.replace('-', '_')}")
    if not await control.value("select true from pg_database where datname = $1", dsn.dbname):
        await control.script(f"create database {dsn.dbname}")
    await control.script(f"revoke all on database {dsn.dbname} from public")
    return dsn


async def _token(manager: Manager, demo: DemoTenant) -> str:
    if all(each["name"] != demo.name for each in await tenants.listing(manager)):
        await tenants.add(manager, demo.name, TenantSettings(tasks=demo is SHOP))
    tenant = await tenants.get(manager, demo.name)
    if not tenant.databases:
        dsn = await owner_dsn(manager.control, demo)
        async with AsyncExitStack() as stack:
            owner = await log_in(dsn)
            stack.push_async_callback(owner.close)
            if not await owner.fetchval("select true from pg_tables where schemaname = 'public'"):
                await demo.load(owner)
            write_url = await _writer(owner, dsn) if demo is SHOP else None
        await databases.put(
            manager, demo.name, "main", DatabaseChange(url=dsn.url, write_url=write_url, provision=True)
        )
    if not tenant.packs:
        await packs.put(manager, [demo.name], PackFile.open(demo.pack))
    if ACTOR not in await members.colleagues(manager, demo.name):
        await members.add(manager, demo.name, ACTOR, MemberSpec(role=demo.role))
    return (await tokens.create(manager, demo.name, TokenSpec(actor=ACTOR, expires="7d", label="demo"))).secret


async def _writer(owner: "asyncpg.Connection[Any]", dsn: Dsn) -> str:
    role, password = f"gatepost_demo_writer_{secrets.token_hex(4)}", secrets.token_hex(24)
    await owner.execute(
        f"""create role {role} login password '{password}';
            grant connect on database {dsn.dbname} to {role};
            grant select, insert, update, delete on all tables in schema public to {role}"""
    )
    return replace(dsn, user=role, password=password).url
