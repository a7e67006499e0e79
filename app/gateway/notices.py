"""Change notices, on a 2026 `subscriptions/listen` or on a handshake session's GET stream."""

import asyncio
from collections.abc import Collection
from typing import NoReturn

from app.aio.budget import offload_if
from app.core import sdk
from app.core.call import Call
from app.core.codec import Json
from app.core.errors import Failure
from app.core.events import Event, Events
from app.gateway.quota import Quota
from app.gateway.registry import Registries, Registry, Section

_MAX_URIS = 200
_LISTS: dict[str, tuple[Section, ...]] = {
    "tools": ("tools",),
    "prompts": ("prompts",),
    "resources": ("resources", "resourceTemplates"),
}


class _Inbox:
    """The events that one stream has yet to act on. A client that reads slowly costs one entry for each subject."""

    def __init__(self, session: str | None) -> None:
        self._session = session
        self._pending: set[Event] = set()
        self._arrived = asyncio.Event()
        self._idle_on: Collection[str] | None = None

    def hear(self, event: Event) -> None:
        if event.kind == "updated":
            # A stream that is not idle may be about to learn that it has subscribed to this.
            is_wanted = self._idle_on is None or event.subject in self._idle_on
        else:
            is_wanted = event.kind == "changed" or (event.kind == "session" and event.subject == self._session)
        if is_wanted:
            self._pending.add(event)
            self._idle_on = None
            self._arrived.set()

    async def take(self, subscriptions: Collection[str]) -> set[Event]:
        if not self._pending:
            self._idle_on = subscriptions
            self._arrived.clear()
            await self._arrived.wait()
        events, self._pending = self._pending, set()
        return events


class Notices:
    def __init__(self, registries: Registries, events: Events, max_streams: int) -> None:
        self._registries = registries
        self._events = events
        self._quota = Quota("streams", max_streams)

    async def stream(self, call: Call) -> NoReturn:
        """Runs until it is cancelled."""
        tenant_id, inbox = call.caller.tenant.id, _Inbox(call.client.session)
        self._quota.take(tenant_id)
        try:
            with self._events.subscribe(tenant_id, inbox.hear):
                registry = await self._registries.of(call.caller.tenant)
                shown = {name: _fingerprint(call, registry, name) for name in _LISTS}
                lists, uris, meta = await self._open(call, registry)
                while True:
                    events = await inbox.take(uris)
                    call.caller = await call.channel.current_caller()
                    registry = await self._registries.of(call.caller.tenant)
                    if not call.client.is_modern and any(event.kind != "updated" for event in events):
                        uris = (await call.channel.options()).subscriptions
                    for name in lists:
                        if shown[name] != (current := _fingerprint(call, registry, name)):
                            shown[name] = current
                            await call.channel.notify(f"notifications/{name}/list_changed", meta)
                    updated = [event.subject for event in events if event.kind == "updated" and event.subject in uris]
                    for uri in _readable(call, registry, updated):
                        await call.channel.notify("notifications/resources/updated", {"uri": uri, **meta})
        finally:
            self._quota.give_back(tenant_id)

    async def _open(self, call: Call, registry: Registry) -> tuple[list[str], Collection[str], Json]:
        """The lists and resources to report on, and what to add to each notice."""
        if not call.client.is_modern:
            uris = (await call.channel.options()).subscriptions
            await call.channel.open_stream()
            return list(_LISTS), uris, {}
        asked = call.params["notifications"]
        lists = [name for name in _LISTS if asked.get(f"{name}ListChanged")]
        wanted = list(dict.fromkeys(asked.get("resourceSubscriptions") or ()))[:_MAX_URIS]
        uris = await offload_if(call.is_large, _readable, call, registry, wanted)
        honoured: Json = {f"{name}ListChanged": True for name in lists}
        if uris:
            honoured["resourceSubscriptions"] = uris
        meta = {"_meta": {sdk.subscriptions.SUBSCRIPTION_ID_META_KEY: call.id}}
        await call.channel.notify("notifications/subscriptions/acknowledged", {"notifications": honoured, **meta})
        return lists, uris, meta


def _fingerprint(call: Call, registry: Registry, name: str) -> int:
    return hash(tuple(registry.fingerprint(call.caller, section) for section in _LISTS[name]))


def _readable(call: Call, registry: Registry, uris: list[str]) -> list[str]:
    def is_readable(uri: str) -> bool:
        try:
            return bool(registry.resource(call.caller, uri))
        except Failure:
            return False

    return list(filter(is_readable, uris))
