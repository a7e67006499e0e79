"""What a process remembers about credentials and tenants, for only as long as the change feed vouches for it."""

import time
from collections.abc import Collection
from uuid import UUID

from app.core.events import Event, Events
from app.core.model import Tenant
from app.identity.credential_status import CredentialStatus
from app.store import tenants
from app.store.control import Control
from app.store.feed import Feed

_MAX_PER_TENANT = 20_000


class Cache:
    def __init__(self, control: Control, feed: Feed, events: Events) -> None:
        self._control = control
        self._feed = feed
        self._statuses: dict[bytes, CredentialStatus] = {}
        self._digests: dict[UUID, set[bytes]] = {}
        self._tenants: dict[UUID, Tenant] = {}
        self._changed_at: dict[UUID | None, int] = {}
        self.version = 0
        """Note it before a read. What changed meanwhile serves those who were waiting, and is not kept."""
        events.watch(self._hear)
        feed.on_gap.append(self._forget_everything)

    def get(self, digest: bytes) -> CredentialStatus | None:
        return self._statuses.get(digest) if self._feed.is_current else None

    def keep(self, digest: bytes, status: CredentialStatus, read_at: int) -> None:
        tenant_id = status.caller.tenant.id
        if self._is_unchanged(tenant_id, read_at):
            if len(self._digests.get(tenant_id, ())) >= _MAX_PER_TENANT:
                self._forget_credentials(tenant_id)
            self._statuses[digest] = status
            self._digests.setdefault(tenant_id, set()).add(digest)

    async def tenants(self, ids: Collection[UUID]) -> dict[UUID, Tenant]:
        found = {each: self._tenants[each] for each in ids if each in self._tenants and self._feed.is_current}
        if missing := [each for each in ids if each not in found]:
            read_at = self.version
            for tenant_id, tenant in (await tenants.load(self._control, missing)).items():
                if self._feed.is_current and self._is_unchanged(tenant_id, read_at):
                    # Other caches are keyed by the snapshot itself, so concurrent loads must agree on one.
                    tenant = self._tenants.setdefault(tenant_id, tenant)
                found[tenant_id] = tenant
        return found

    def sweep(self) -> None:
        now = time.time()
        for digest in [digest for digest, each in self._statuses.items() if each.caller.expires_at < now]:
            self._digests[self._statuses.pop(digest).caller.tenant.id].discard(digest)

    def _is_unchanged(self, tenant_id: UUID, since: int) -> bool:
        return self._feed.is_current and all(self._changed_at.get(key, 0) <= since for key in (tenant_id, None))

    def _hear(self, event: Event) -> None:
        if event.kind == "changed":
            self.version += 1
            self._changed_at[event.tenant_id] = self.version
            self._tenants.pop(event.tenant_id, None)
            self._forget_credentials(event.tenant_id)

    def _forget_credentials(self, tenant_id: UUID) -> None:
        for digest in self._digests.pop(tenant_id, ()):
            # A JWT that has come to mean another tenant is listed under both.
            self._statuses.pop(digest, None)

    def _forget_everything(self) -> None:
        self.version += 1
        self._changed_at = {None: self.version}
        self._statuses, self._digests, self._tenants = {}, {}, {}
