"""Connects a client's later POSTs, on any process, to the request that they are about."""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable

from app.control.sessions import SessionStore
from app.core.call import Client
from app.core.codec import Json
from app.core.events import Event, Events
from app.core.model import Caller
from app.transport import jsonrpc


class Switchboard:
    """Everything is filed under the member's id, so only a session's owner can cancel or answer."""

    def __init__(self, store: SessionStore, events: Events) -> None:
        self.store = store
        self.running: dict[tuple[object, ...], Callable[[], None]] = {}
        self._questions: dict[str, asyncio.Future[Json | None]] = {}
        events.watch(self._hear)

    @staticmethod
    def session_of(caller: Caller, client: Client) -> str:
        return client.session or caller.credential

    def request_key(self, caller: Caller, client: Client, request_id: object) -> tuple[object, ...]:
        return caller.member_id, self.session_of(caller, client), request_id

    async def cancel(self, caller: Caller, client: Client, request_id: object) -> None:
        key = self.request_key(caller, client, request_id)
        if key in self.running:
            self.running[key]()
        else:
            await self.store.broadcast(Event(caller.tenant.id, "cancel", _digest(key)))

    async def ask(self, caller: Caller, send: Callable[[str], Awaitable[None]]) -> Json | None:
        """`send` puts the question to the client under the id that it is given."""
        question_id = f"gatepost-{secrets.token_hex(8)}"
        key = _digest((caller.member_id, question_id))
        answered = self._questions[key] = asyncio.get_running_loop().create_future()
        try:
            await send(question_id)
            return jsonrpc.result_of(await answered or await self.store.take_answer(caller, key))
        finally:
            del self._questions[key]

    async def answer(self, caller: Caller, response: Json) -> None:
        key = _digest((caller.member_id, response["id"]))
        if not self._wake(key, response) and str(response["id"]).startswith("gatepost-"):
            await self.store.post_answer(caller, key, response)

    def _wake(self, key: str, response: Json | None) -> bool:
        answered = self._questions.get(key)
        if answered and not answered.done():
            answered.set_result(response)
        return answered is not None

    def _hear(self, event: Event) -> None:
        if event.kind == "answer":
            self._wake(event.subject, None)
        elif event.kind == "cancel":
            for cancel in [cancel for key, cancel in self.running.items() if _digest(key) == event.subject]:
                cancel()


def _digest(key: tuple[object, ...]) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()
