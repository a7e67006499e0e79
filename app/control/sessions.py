"""What a handshake session leaves for other processes: its choices, and its client's answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID
from weakref import WeakValueDictionary

from app.control.database import QUERY_SECONDS, Control
from app.control.feed import broadcast
from app.core.call import Choices
from app.core.codec import dumps, loads
from app.core.errors import Code, Failure
from app.core.events import Event
from app.core.model import Caller

MAX_SUBSCRIPTIONS = 200
_KEPT_PER_MEMBER = 200
_PURPOSE = "mailbox"


class SessionStore:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._turns: WeakValueDictionary[UUID, asyncio.Lock] = WeakValueDictionary()

    async def choices(self, caller: Caller, session: str) -> Choices:
        async with self._turn(caller.tenant.id) as control:
            row = await control.row(
                "select log_level, subscriptions from session where member_id = $1 and id = $2",
                *(caller.member_id, session),
            )
        return Choices(*row) if row else Choices()

    async def set_log_level(self, caller: Caller, session: str, level: str) -> None:
        async with self._turn(caller.tenant.id) as control:
            await _change(control, caller, session, "log_level = $3", level)

    async def set_subscribed(self, caller: Caller, session: str, uri: str, *, subscribed: bool) -> None:
        assignment = "subscriptions = array_remove(subscriptions, $3) || $4::text[]"
        async with self._turn(caller.tenant.id) as control, control.transaction() as transaction:
            changed = await _change(transaction, caller, session, assignment, uri, [uri] if subscribed else [])
            if len(changed.subscriptions) > MAX_SUBSCRIPTIONS:
                raise Failure(
                    Code.TOO_LARGE,
                    f"A session has at most {MAX_SUBSCRIPTIONS} subscriptions.",
                    "Unsubscribe from some.",
                )
            await broadcast(transaction, Event(caller.tenant.id, "session", session))

    async def broadcast(self, event: Event) -> None:
        async with self._turn(event.tenant_id) as control:
            await broadcast(control, event)

    async def post_answer(self, caller: Caller, question: str, answer: object) -> None:
        async with self._turn(caller.tenant.id) as control:
            sealed = control.keyring.seal(dumps(answer), _PURPOSE, caller.member_id)
            await control.fetch(
                "insert into mailbox values ($1, $2, $3) on conflict do nothing", question, caller.tenant.id, sealed
            )
            await broadcast(control, Event(caller.tenant.id, "answer", question))

    async def take_answer(self, caller: Caller, question: str) -> object:
        async with self._turn(caller.tenant.id) as control:
            sealed = await control.value(
                "delete from mailbox where question = $1 and tenant_id = $2 returning answer",
                *(question, caller.tenant.id),
            )
        return sealed and loads(control.keyring.open(sealed, _PURPOSE, caller.member_id).encode())

    async def expire(self) -> None:
        await self._control.fetch("delete from mailbox where posted_at < now() - interval '5 minutes'")
        await self._control.fetch("delete from session where updated_at < now() - interval '30 days'")

    @asynccontextmanager
    async def _turn(self, tenant_id: UUID) -> AsyncIterator[Control]:
        """No rate limit covers this work, so a tenant gets one connection of the pool that the audit log needs."""
        turn = self._turns.setdefault(tenant_id, asyncio.Lock())
        try:
            async with asyncio.timeout(2 * QUERY_SECONDS):
                await turn.acquire()
        except TimeoutError:
            raise Failure(
                Code.BUSY,
                "Your tenant has too many session changes waiting.",
                "Try again shortly, with fewer at once.",
                retry_after_seconds=QUERY_SECONDS,
            ) from None
        try:
            yield self._control
        finally:
            turn.release()


async def _change(control: Control, caller: Caller, session: str, assignment: str, *values: object) -> Choices:
    owner = caller.member_id, session
    await control.fetch(
        """with oldest as (
               delete from session where member_id = $1 and id in (
                   select id from session where member_id = $1 and id <> $2
                   order by updated_at desc offset $4))
           insert into session (member_id, id, tenant_id) values ($1, $2, $3) on conflict do nothing""",
        *(*owner, caller.tenant.id, _KEPT_PER_MEMBER),
    )
    row = await control.row(
        f"""update session set {assignment}, updated_at = now() where member_id = $1 and id = $2
            returning log_level, subscriptions""",
        *(*owner, *values),
    )
    return Choices(*row) if row else Choices()
