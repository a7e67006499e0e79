"""What a handshake session has chosen since it began, stored for every process to see."""

from app.aio.fair_semaphore import FairSemaphore
from app.core.call import SessionOptions
from app.core.errors import Code, Failure
from app.core.events import Event
from app.core.model import Caller
from app.store.control import QUERY_SECONDS, Control
from app.store.feed import broadcast

MAX_SUBSCRIPTIONS = 200
_KEPT_PER_MEMBER = 200


def tenant_semaphore() -> FairSemaphore:
    """No rate limit covers sessions and the mailbox, so a tenant gets one connection of the audit log's pool."""
    return FairSemaphore(each=1, timeout=2 * QUERY_SECONDS, refusal=_busy)


def _busy() -> Failure:
    message = "Your tenant has too many session changes waiting."
    return Failure(Code.BUSY, message, "Try again shortly, with fewer at once.", retry_after_seconds=QUERY_SECONDS)


class SessionStore:
    def __init__(self, control: Control, semaphore: FairSemaphore) -> None:
        self._control = control
        self._semaphore = semaphore

    async def options(self, caller: Caller, session: str) -> SessionOptions:
        async with self._semaphore.take(caller.tenant.id):
            row = await self._control.row(
                "select log_level, subscriptions from session where member_id = $1 and id = $2",
                caller.member_id,
                session,
            )
        return SessionOptions(*row) if row else SessionOptions()

    async def set_log_level(self, caller: Caller, session: str, level: str) -> None:
        async with self._semaphore.take(caller.tenant.id):
            await _change(self._control, caller, session, "log_level = $3", level)

    async def set_subscribed(self, caller: Caller, session: str, uri: str, *, subscribed: bool) -> None:
        assignment = "subscriptions = array_remove(subscriptions, $3) || $4::text[]"
        async with self._semaphore.take(caller.tenant.id), self._control.transaction() as transaction:
            changed = await _change(transaction, caller, session, assignment, uri, [uri] if subscribed else [])
            if len(changed.subscriptions) > MAX_SUBSCRIPTIONS:
                raise Failure(
                    Code.TOO_LARGE,
                    f"A session has at most {MAX_SUBSCRIPTIONS} subscriptions.",
                    "Unsubscribe from some.",
                )
            await broadcast(transaction, Event(caller.tenant.id, "session", session))

    async def expire(self) -> None:
        await self._control.fetch("delete from session where updated_at < now() - interval '30 days'")


async def _change(control: Control, caller: Caller, session: str, assignment: str, *values: object) -> SessionOptions:
    owner = caller.member_id, session
    await control.fetch(
        """with oldest as (
               delete from session where member_id = $1 and id in (
                   select id from session where member_id = $1 and id <> $2
                   order by updated_at desc offset $4))
           insert into session (member_id, id, tenant_id) values ($1, $2, $3) on conflict do nothing""",
        *owner,
        caller.tenant.id,
        _KEPT_PER_MEMBER,
    )
    row = await control.row(
        f"""update session set {assignment}, updated_at = now() where member_id = $1 and id = $2
            returning log_level, subscriptions""",
        *owner,
        *values,
    )
    return SessionOptions(*row) if row else SessionOptions()
