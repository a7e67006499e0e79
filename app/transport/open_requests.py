"""Connects a client's later POSTs, on any process, to the request that they are about."""

import asyncio
from collections.abc import Awaitable, Callable

from app.core.call import Client
from app.core.codec import Json
from app.core.events import Event, Events
from app.core.model import Caller
from app.store.mailbox import Mailbox
from app.store.sessions import SessionStore
from app.transport import jsonrpc, session_ids


class OpenRequests:
    """Everything is filed under the member's id, so only a session's owner can cancel or answer."""

    def __init__(self, store: SessionStore, mailbox: Mailbox, events: Events) -> None:
        self.store = store
        self.running: dict[Callable[[], None], str] = {}
        """How to cancel each open request, and its key. Clients with no session may share a key."""
        self._questions: dict[str, asyncio.Queue[Json | None]] = {}
        """Each open question waits for its answer, or for None, which says to look in the mailbox."""
        self._mailbox = mailbox
        events.watch(self._hear)

    @staticmethod
    def session_of(caller: Caller, client: Client) -> str:
        return client.session or caller.credential

    def request_key(self, caller: Caller, client: Client, request_id: object) -> str:
        return f"{caller.member_id.int:x} {self.session_of(caller, client)} {request_id!a}"

    async def cancel(self, caller: Caller, client: Client, request_id: object) -> None:
        key = self.request_key(caller, client, request_id)
        if not self._cancel_here(key):
            await self._mailbox.cancel(caller, key)

    async def ask(self, caller: Caller, question_id: str, send: Callable[[], Awaitable[None]]) -> Json | None:
        inbox = self._questions[question_id] = asyncio.Queue[Json | None]()
        try:
            with self._mailbox.watching(caller, question_id, lambda: inbox.put_nowait(None)):
                await send()
                while not (response := await inbox.get() or await self._mailbox.take(caller, question_id)):
                    pass
                return jsonrpc.result_of(response)
        finally:
            del self._questions[question_id]

    async def answer(self, caller: Caller, response: Json) -> None:
        question_id = str(response["id"])
        if not session_ids.is_question(caller.member_id, question_id):
            return
        if inbox := self._questions.get(question_id):
            inbox.put_nowait(response)
        else:
            await self._mailbox.post(caller, question_id, response)

    def _cancel_here(self, key: str) -> bool:
        cancels = [cancel for cancel, its_key in self.running.items() if its_key == key]
        for cancel in cancels:
            cancel()
        return bool(cancels)

    def _hear(self, event: Event) -> None:
        if event.kind == "cancel":
            self._cancel_here(event.subject)
