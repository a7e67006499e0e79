"""Carries a message to a request that is open on another process. Only the same member can read it, and only once."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager

from app.aio.fair_semaphore import FairSemaphore
from app.core.codec import Json, dumps, loads
from app.core.events import Event, Events
from app.core.model import Caller
from app.store.control import Control
from app.store.feed import broadcast

_PURPOSE = "mailbox"


class Mailbox:
    def __init__(self, control: Control, events: Events, semaphore: FairSemaphore) -> None:
        self._control = control
        self._events = events
        self._semaphore = semaphore

    async def post(self, caller: Caller, key: str, message: object) -> None:
        sealed = self._control.keyring.seal(dumps(message), _PURPOSE, caller.member_id)
        async with self._semaphore.take(caller.tenant.id):
            await self._control.fetch(
                "insert into mailbox values ($1, $2, $3) on conflict do nothing", key, caller.tenant.id, sealed
            )
            await broadcast(self._control, Event(caller.tenant.id, "answer", key))

    async def take(self, caller: Caller, key: str) -> object:
        """None if there is no such message."""
        async with self._semaphore.take(caller.tenant.id):
            sealed = await self._control.value(
                "delete from mailbox where question = $1 and tenant_id = $2 returning answer", key, caller.tenant.id
            )
        return sealed and loads(self._control.keyring.open(sealed, _PURPOSE, caller.member_id).encode())

    def watching(self, caller: Caller, key: str, look: Callable[[], object]) -> AbstractContextManager[None]:
        """Calls `look` whenever the message may have arrived."""

        def hear(event: Event) -> None:
            # After a gap in the change feed, "changed" stands for whatever was missed.
            if event.kind == "changed" or (event.kind, event.subject) == ("answer", key):
                look()

        return self._events.subscribe(caller.tenant.id, hear)

    async def wait(self, caller: Caller, key: str, seconds: float) -> Json:
        """Raises TimeoutError."""
        posted = asyncio.Event()
        with self.watching(caller, key, posted.set):
            async with asyncio.timeout(seconds):
                while not isinstance(message := await self.take(caller, key), dict):
                    await posted.wait()
                    posted.clear()
                return message

    async def cancel(self, caller: Caller, key: str) -> None:
        """Tells whichever process holds that request to stop it."""
        async with self._semaphore.take(caller.tenant.id):
            await broadcast(self._control, Event(caller.tenant.id, "cancel", key))

    async def expire(self) -> None:
        await self._control.fetch("delete from mailbox where posted_at < now() - interval '5 minutes'")
