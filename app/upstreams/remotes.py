"""Each tenant's open connections and sessions to its upstreams. No session serves two callers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from uuid import UUID

from app.control import upstreams
from app.control.database import Control
from app.control.sessions import SessionStore
from app.control.signing_keys import Signer
from app.core.background import detach
from app.core.call import LOG_LEVEL_KEY, Call
from app.core.codec import Json, dumps
from app.core.errors import Code, Failure
from app.core.events import Events
from app.core.model import Upstream
from app.upstreams.bridge import Direct, Parking, in_rounds
from app.upstreams.link import Link
from app.upstreams.results import own_meta, passed_on
from app.upstreams.session import Listener, Session

# Well below a tenant's open calls, so that a slow upstream leaves room for its other tools.
MAX_CALLS = 100
_MAX_SESSIONS = 500
_IDLE_SECONDS = 900
_ASKING = ("elicitation", "sampling", "roots")


class _Remote:
    def __init__(self, link: Link, version: str, control: Control, tenant_id: UUID) -> None:
        self.link = link
        self.version = version
        self.calls = 0
        self.sessions: dict[tuple[UUID, str, str], Session] = {}
        self._make_due = partial(upstreams.make_due, control, tenant_id, link.upstream.name)
        self._made_due_at = 0.0

    def session(self, call: Call) -> Session:
        declared = call.client.capabilities if call.client.is_modern or call.channel.can_stream else {}
        capabilities: Json = {
            name: {mode: {} for mode in ("form", "url", "tools") if mode in declared[name]}
            for name in _ASKING
            if isinstance(declared.get(name), dict)
        }
        key = call.caller.member_id, call.caller.credential, dumps(capabilities)
        if key not in self.sessions:
            self.close_idle(_IDLE_SECONDS if len(self.sessions) < _MAX_SESSIONS else 0)
            self.sessions[key] = Session(self.link, self.version, call.caller.actor, capabilities, self._hear_change)
        return self.sessions[key]

    def close_idle(self, seconds: float) -> list[asyncio.Task[None]]:
        cutoff = time.monotonic() - seconds
        idle = [key for key, each in self.sessions.items() if not each.listeners and each.last_used <= cutoff]
        return [detach(self.sessions.pop(key).close()) for key in idle]

    async def limited(self, work: Callable[[], Awaitable[Json]]) -> Json:
        upstream = self.link.upstream
        if self.calls >= MAX_CALLS:
            message = f"{MAX_CALLS} calls to {upstream.name} are already running."
            raise Failure(Code.BUSY, message, "Try again shortly.", retry_after_seconds=5)
        self.calls += 1
        try:
            async with asyncio.timeout(upstream.timeout):
                return await work()
        except TimeoutError:
            raise self.link.unavailable(f"did not answer within {upstream.timeout:g} s") from None
        finally:
            self.calls -= 1

    def _hear_change(self) -> None:
        if time.monotonic() - self._made_due_at > 1:
            self._made_due_at = time.monotonic()
            detach(self._make_due())


class Remotes:
    def __init__(self, control: Control, store: SessionStore, events: Events) -> None:
        self.signer = Signer(control, "assertion")
        self._control = control
        self._parking = Parking(store, events)
        self._remotes: dict[tuple[UUID, str, str], _Remote] = {}

    async def forward(
        self, call: Call, upstream: Upstream, version: str, params: Json, headers: Mapping[str, str] = {}
    ) -> Json:
        remote = self._remote(call, upstream, version)
        session = remote.session(call)
        meta = own_meta(call.meta) | ({LOG_LEVEL_KEY: "debug"} if session.is_modern else {})
        params = params | ({"_meta": meta} if meta else {})

        def request(listener: Listener) -> Awaitable[Json]:
            return remote.limited(partial(session.request, call.method, params, listener))

        if "parked" in call.memo:
            result = await self._parking.resume(call)
        elif session.is_modern:
            result = await remote.limited(partial(in_rounds, call, session, params, headers))
        elif call.client.is_modern and not call.client.capabilities.keys().isdisjoint(_ASKING):
            result = await self._parking.start(call, request)
        else:
            result = await request(Direct(call))
        return passed_on(call, remote.link, result)

    async def sweep(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        for key, remote in list(self._remotes.items()):
            await asyncio.gather(*remote.close_idle(idle_seconds), return_exceptions=True)
            if not remote.sessions and not remote.calls and key in self._remotes:
                del self._remotes[key]
                await remote.link.close()

    def _remote(self, call: Call, upstream: Upstream, version: str) -> _Remote:
        tenant = call.caller.tenant
        key = tenant.id, upstream.name, dumps([upstream.url, upstream.headers, version])
        if key not in self._remotes:
            link = Link(tenant.id, tenant.name, upstream, self.signer)
            self._remotes[key] = _Remote(link, version, self._control, tenant.id)
        self._remotes[key].link.upstream = upstream
        return self._remotes[key]
