"""Each tenant's open connections and sessions to its upstreams. No session serves two callers."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from uuid import UUID

import orjson

from app.aio.background import detach
from app.aio.budget import charge, offload_if
from app.core.call import LOG_LEVEL_KEY, Call, answerable
from app.core.codec import LARGE_BYTES, Json, dumps
from app.core.errors import Code, Failure, ProtocolError
from app.core.events import Events
from app.core.model import Upstream
from app.features.upstreams.bridge import Direct, in_rounds
from app.features.upstreams.link import Link
from app.features.upstreams.results import error_passed_on, own_meta, passed_on
from app.features.upstreams.session import Listener, Session
from app.features.upstreams.suspended_calls import SuspendedCalls
from app.store import upstreams
from app.store.control import Control
from app.store.mailbox import Mailbox
from app.store.signing_keys import Signer

# One slow upstream leaves room for the others, and all of them leave half of a tenant's open calls for its own tools.
MAX_CALLS = 100
MAX_TENANT_CALLS = 250
_MAX_SESSIONS = 500
_IDLE_SECONDS = 900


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
        capabilities = answerable(declared)
        key = call.caller.member_id, call.caller.credential, dumps(capabilities)
        if key not in self.sessions:
            self.close_idle(_IDLE_SECONDS if len(self.sessions) < _MAX_SESSIONS else 0)
            self.sessions[key] = Session(self.link, self.version, call.caller.actor, capabilities, self._hear_change)
        return self.sessions[key]

    def close_idle(self, seconds: float) -> list[asyncio.Task[None]]:
        cutoff = time.monotonic() - seconds
        idle = [key for key, each in self.sessions.items() if not each.listeners and each.last_used <= cutoff]
        return [detach(self.sessions.pop(key).close()) for key in idle]

    def _hear_change(self) -> None:
        if time.monotonic() - self._made_due_at > 1:
            self._made_due_at = time.monotonic()
            detach(self._make_due())


class Remotes:
    def __init__(self, control: Control, mailbox: Mailbox, events: Events) -> None:
        self.signer = Signer(control, "assertion")
        self._control = control
        self._suspended = SuspendedCalls(mailbox, events)
        self._remotes: dict[tuple[UUID, str, str], _Remote] = {}
        self._calls: Counter[UUID] = Counter()

    async def forward(
        self, call: Call, upstream: Upstream, version: str, params: Json, headers: Mapping[str, str] = {}
    ) -> Json:
        remote = self._remote(call, upstream, version)
        session = remote.session(call)
        meta = own_meta(call.meta) | ({LOG_LEVEL_KEY: "debug"} if session.is_modern else {})
        params = params | ({"_meta": meta} if meta else {})

        async def request(listener: Listener) -> Json:
            async with self._limited(call, remote):
                return await session.request(call.method, params, listener)

        try:
            if "parked" in call.memo:
                result = await self._suspended.resume(call)
            elif session.is_modern:
                async with self._limited(call, remote):
                    result = await in_rounds(call, session, params, headers)
            elif call.client.is_modern and answerable(call.client.capabilities):
                result = await self._suspended.start(call, request)
            else:
                result = await request(Direct(call))
        except ProtocolError as error:
            raise error_passed_on(call, remote.link, error) from None
        charge(4 * (size := len(orjson.dumps(result))))
        return await offload_if(size > LARGE_BYTES, passed_on, call, remote.link, result)

    async def sweep(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        """With 0, as at shutdown, a call that is parked for its client's answer counts as idle too."""
        if not idle_seconds:
            await self._suspended.cancel_all()
        closing = [task for remote in self._remotes.values() for task in remote.close_idle(idle_seconds)]
        await asyncio.gather(*closing, return_exceptions=True)
        unused = [key for key, remote in self._remotes.items() if not remote.sessions and not remote.calls]
        await asyncio.gather(*(self._remotes.pop(key).link.close() for key in unused))

    @asynccontextmanager
    async def _limited(self, call: Call, remote: _Remote) -> AsyncIterator[None]:
        upstream, tenant_id = remote.link.upstream, call.caller.tenant.id
        for running, limit, what in (
            (remote.calls, MAX_CALLS, upstream.name),
            (self._calls[tenant_id], MAX_TENANT_CALLS, "your tenant's upstreams"),
        ):
            if running >= limit:
                message = f"{limit} calls to {what} are already running."
                raise Failure(Code.BUSY, message, "Try again shortly.", retry_after_seconds=5)
        remote.calls += 1
        self._calls[tenant_id] += 1
        try:
            async with asyncio.timeout(upstream.timeout):
                yield
        except TimeoutError:
            raise remote.link.unavailable(f"did not answer within {upstream.timeout:g} s") from None
        finally:
            remote.calls -= 1
            self._calls[tenant_id] -= 1

    def _remote(self, call: Call, upstream: Upstream, version: str) -> _Remote:
        tenant = call.caller.tenant
        key = tenant.id, upstream.name, dumps([upstream.url, upstream.headers, version])
        if key not in self._remotes:
            link = Link(tenant.id, tenant.name, upstream, self.signer)
            self._remotes[key] = _Remote(link, version, self._control, tenant.id)
        self._remotes[key].link.upstream = upstream
        return self._remotes[key]
