"""What a handshake session leaves for other processes: its choices, and its client's answers."""

from app.control.database import Control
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

    async def choices(self, caller: Caller, session: str) -> Choices:
        row = await self._control.row(
            "select log_level, subscriptions from session where member_id = $1 and id = $2",
            caller.member_id,
            session,
        )
        return Choices(*row) if row else Choices()

    async def set_log_level(self, caller: Caller, session: str, level: str) -> None:
        await self._change(caller, session, "log_level = $3", level)

    async def set_subscribed(self, caller: Caller, session: str, uri: str, *, subscribed: bool) -> None:
        if subscribed and len((await self.choices(caller, session)).subscriptions) >= MAX_SUBSCRIPTIONS:
            raise Failure(
                Code.TOO_LARGE,
                f"A session has at most {MAX_SUBSCRIPTIONS} subscriptions.",
                "Unsubscribe from some.",
            )
        assignment = "subscriptions = array_remove(subscriptions, $3) || $4::text[]"
        await self._change(caller, session, assignment, uri, [uri] if subscribed else [])
        await self.broadcast(Event(caller.tenant.id, "session", session))

    async def broadcast(self, event: Event) -> None:
        await broadcast(self._control, event)

    async def post_answer(self, caller: Caller, question: str, answer: object) -> None:
        sealed = self._control.keyring.seal(dumps(answer), _PURPOSE, caller.member_id)
        await self._control.fetch(
            "insert into mailbox values ($1, $2, $3) on conflict do nothing",
            question,
            caller.tenant.id,
            sealed,
        )
        await self.broadcast(Event(caller.tenant.id, "answer", question))

    async def take_answer(self, caller: Caller, question: str) -> object:
        sealed = await self._control.value(
            "delete from mailbox where question = $1 and tenant_id = $2 returning answer",
            question,
            caller.tenant.id,
        )
        return sealed and loads(self._control.keyring.open(sealed, _PURPOSE, caller.member_id).encode())

    async def expire(self) -> None:
        await self._control.fetch("delete from mailbox where posted_at < now() - interval '5 minutes'")
        await self._control.fetch("delete from session where updated_at < now() - interval '30 days'")

    async def _change(self, caller: Caller, session: str, assignment: str, *values: object) -> None:
        owner = caller.member_id, session
        await self._control.fetch(
            """with oldest as (
                   delete from session where member_id = $1 and id in (
                       select id from session where member_id = $1 and id <> $2
                       order by updated_at desc offset $4))
               insert into session (member_id, id, tenant_id) values ($1, $2, $3) on conflict do nothing""",
            *(*owner, caller.tenant.id, _KEPT_PER_MEMBER),
        )
        await self._control.fetch(
            f"update session set {assignment}, updated_at = now() where member_id = $1 and id = $2",
            *owner,
            *values,
        )
