"""Connects a client's later POSTs, on any process, to the request that they are about."""

import asyncio
from collections.abc import Awaitable, Callable

from app.control.sessions import SessionStore
from app.core.call import Client
from app.core.codec import Json
from app.core.events import Event, Events
from app.core.model import Caller
from app.transport import jsonrpc, session_ids


class Switchboard:
    """Everything is filed under the member's id, so only a session's owner can cancel or answer."""

    def __init__(self, store: SessionStore, events: Events) -> None:
        self.store = store
        self.running: dict[Callable[[], None], str] = {}
        """How to cancel each open request, and its key. Clients with no session may share a key."""
        self._questions: dict[str, asyncio.Future[Json | None]] = {}
        events.watch(self._hear)

    @staticmethod
    def session_of(caller: Caller, client: Client) -> str:
        return client.session or caller.credential

    def request_key(self, caller: Caller, client: Client, request_id: object) -> str:
        return f"{caller.member_id.int:x} {self.session_of(caller, client)} {request_id!a}"

    async def cancel(self, caller: Caller, client: Client, request_id: object) -> None:
        key = self.request_key(caller, client, request_id)
        if not self._cancel_here(key):
            await self.store.broadcast(Event(caller.tenant.id, "cancel", key))

    async def ask(self, caller: Caller, question_id: str, send: Callable[[], Awaitable[None]]) -> Json | None:
        answered = self._questions[question_id] = asyncio.get_running_loop().create_future()
        try:
            await send()
            return jsonrpc.result_of(await answered or await self.store.take_answer(caller, question_id))
        finally:
            del self._questions[question_id]

    async def answer(self, caller: Caller, response: Json) -> None:
        question_id = str(response["id"])
        if session_ids.is_question(caller.member_id, question_id) and not self._wake(question_id, response):
            await self.store.post_answer(caller, question_id, response)

    def _cancel_here(self, key: str) -> bool:
        cancels = [cancel for cancel, its_key in self.running.items() if its_key == key]
        for cancel in cancels:
            cancel()
        return bool(cancels)

    def _wake(self, question_id: str, response: Json | None) -> bool:
        answered = self._questions.get(question_id)
        if answered and not answered.done():
            answered.set_result(response)
        return answered is not None

    def _hear(self, event: Event) -> None:
        if event.kind == "answer":
            self._wake(event.subject, None)
        elif event.kind == "cancel":
            self._cancel_here(event.subject)
