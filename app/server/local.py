"""`gatepost stdio`: the same pipeline for one developer and one database, with no control database."""

import getpass
import secrets
from collections.abc import Sequence
from dataclasses import replace
from uuid import uuid4

from app.aio.background import every, finish_detached
from app.core.audit import AuditRecord
from app.core.change import Entry
from app.core.events import Events
from app.core.log import configure_logging, log
from app.core.model import Caller, Scope
from app.core.settings import LocalSettings
from app.crypto.keyring import Keyring
from app.features.packs.feature import PackFeature
from app.features.packs.file import PackFile
from app.features.packs.validation import validate_pack
from app.features.sql.feature import SqlFeature
from app.gateway.confirmation import Confirmations
from app.gateway.notices import Notices
from app.gateway.pipeline import Pipeline
from app.gateway.registry import Registries
from app.gateway.summaries import Summaries
from app.postgres.driver.pools import Pools
from app.postgres.source import Sources
from app.server.local_tenant import local_tenant
from app.transport.stdio import StdioTransport

_MAX_STREAMS = 16


class _Unlimited:
    async def admit(self, caller: Caller, calls: int = 1) -> None:
        """One developer has nobody to starve."""

    async def admit_request(self, caller: Caller) -> None: ...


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
    problem = None

    async def check(self) -> None: ...

    async def record(self, record: AuditRecord) -> None:
        log.info("call", method=record.method, tool=record.tool, outcome=record.outcome, rows=record.rows)


async def serve_stdio(settings: LocalSettings, pack_files: Sequence[str] = ()) -> None:
    tenant = local_tenant(settings)
    configure_logging("info")
    for name in pack_files:
        validation = await validate_pack(PackFile.open(name), tenant)
        tenant = replace(tenant, packs=(*tenant.packs, validation.pack.stored()))
        for note in validation.notes:
            log.info(note)
    scopes = {Scope.DB_READ, Scope.PACKS, *([Scope.DB_WRITE] if settings.dangerously_allow_write_ops else [])}
    caller = Caller(tenant, getpass.getuser(), uuid4(), frozenset(scopes), "stdio")

    events, pools = Events(), Pools(2 * tenant.limits.connections)
    sources = Sources(pools)
    registries = Registries([SqlFeature(sources), PackFeature(sources)], events)
    keyring = Keyring([secrets.token_hex()])
    pipeline = Pipeline(
        registries=registries,
        notices=Notices(registries, events, _MAX_STREAMS),
        keyring=keyring,
        limiter=_Unlimited(),
        confirmations=Confirmations(keyring, _MemoryLedger()),
        audit=_AuditToStderr(),
        summaries=Summaries(_AuditToStderr()),
    )
    try:
        await sources.get(tenant, None).fetch_json("select to_json(true)")
        async with every(5, sources.sweep):
            await StdioTransport(pipeline, caller).serve()
    finally:
        await finish_detached(5)
        await pools.close_idle(0)
