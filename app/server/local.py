"""`gatepost stdio`: the same pipeline for one developer and one database, with no control database."""

import getpass
import secrets
from uuid import uuid4

from app.core.audit import AuditRecord
from app.core.background import every, finish_detached
from app.core.change import Entry
from app.core.dsn import parse_dsn
from app.core.errors import invalid
from app.core.events import Events
from app.core.keyring import Keyring
from app.core.log import configure_logging, log
from app.core.model import Caller, Database, Limits, Scope, Tenant
from app.core.settings import LocalSettings
from app.gateway.confirmation import Confirmations
from app.gateway.menu import Menus
from app.gateway.notices import Notices
from app.gateway.pipeline import Pipeline
from app.sql.feature import SqlFeature
from app.tenantdb.pools import Pools
from app.tenantdb.source import Sources
from app.transport.stdio import StdioTransport

_MAX_STREAMS = 16


class _Unlimited:
    async def admit(self, caller: Caller) -> None:
        """One developer has nobody to starve."""


class _MemoryLedger:
    """Enough, because the key that seals confirmations is lost with the process too."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}

    async def read(self, caller: Caller, key: str) -> Entry | None:
        return self._entries.get(key)

    async def swap(self, caller: Caller, key: str, old: Entry | None, new: Entry) -> bool:
        if is_unchanged := self._entries.get(key) is old:
            self._entries[key] = new
        return is_unchanged


class _AuditToStderr:
    async def record(self, record: AuditRecord) -> None:
        log.info("call", method=record.method, tool=record.tool, outcome=record.outcome, rows=record.rows)


async def serve_stdio(settings: LocalSettings) -> None:
    if not settings.database_url:
        raise invalid("DATABASE_URL is not set.", "Set it to postgresql://USER:PASSWORD@HOST:5432/DATABASE.")
    configure_logging("info")
    user = getpass.getuser()
    url = parse_dsn(settings.database_url, default_user=user).url
    database = Database("main", url, url if settings.dangerously_allow_write_ops else None, allow_privileged=True)
    tenant = Tenant(uuid4(), "local", Limits(actor_rate=0, tenant_rate=0), (database,))
    scopes = {Scope.DB_READ, Scope.PACKS, *([Scope.DB_WRITE] if database.write_url else [])}
    caller = Caller(tenant, user, uuid4(), frozenset(scopes), "stdio")

    events, pools = Events(), Pools(2 * tenant.limits.connections)
    sources = Sources(pools)
    menus = Menus([SqlFeature(sources)], events)
    keyring = Keyring([secrets.token_hex()])
    pipeline = Pipeline(
        menus=menus,
        notices=Notices(menus, events, _MAX_STREAMS),
        keyring=keyring,
        limiter=_Unlimited(),
        confirmations=Confirmations(keyring, _MemoryLedger()),
        audit=_AuditToStderr(),
    )
    try:
        await sources.get(tenant, None).fetch_json("select to_json(true)")
        async with every(5, sources.sweep):
            await StdioTransport(pipeline, caller).serve()
    finally:
        await finish_detached(5)
        await pools.close_idle(0)
