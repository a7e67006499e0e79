"""Joins a handshake upstream, which asks in mid-request, to a 2026 client, which answers in a new one.

The upstream's request stays open on the process that made it. The client's later requests may reach any
process, so from the first question on, the two sides talk through the mailbox. Nothing is ever sent twice.

    CALL.N            the Nth item for the client: a notice, a question, the outcome, or nothing but a sign of life
    QUESTION.open     there until someone answers, so that a replayed requestState answers nothing
    QUESTION.answer   the client's answer
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from app.aio.background import detach
from app.core.call import ANSWER_SECONDS, Call, InputRequired, Question
from app.core.codec import Json
from app.core.errors import Code, ControlUnavailable, Failure, ProtocolError
from app.core.events import Event, Events
from app.features.upstreams.bridge import Direct
from app.features.upstreams.link import MAY_HAVE_ACTED
from app.features.upstreams.session import Listener
from app.store.mailbox import Mailbox

BEAT_SECONDS = 5
_MAX_QUEUED = 100

Request = Callable[[Listener], Awaitable[Json]]


class SuspendedCalls:
    def __init__(self, mailbox: Mailbox, events: Events) -> None:
        self.mailbox = mailbox
        self.events = events
        self._running: set[asyncio.Task[None]] = set()

    async def start(self, call: Call, request: Request) -> Json:
        parked = _Parked(self, call, request)
        self._running.add(parked.work)
        parked.work.add_done_callback(self._running.discard)
        try:
            while (result := await _act_on(call, await parked.next_item(), parked.id, position=0)) is None:
                pass
            return result
        except InputRequired:
            detach(parked.relay())
            raise
        except BaseException:
            parked.work.cancel()
            raise

    async def resume(self, call: Call) -> Json:
        parked_id, position, question = call.memo["parked"], call.memo["position"], call.memo["question"]
        if not await self.mailbox.take(call.caller, f"{question}.open"):
            raise _ended("This question was already answered, or its time ran out.")
        try:
            await self.mailbox.post(call.caller, f"{question}.answer", {"answer": call.answers.get(question)})
            while True:
                position += 1
                item = await self.mailbox.wait(call.caller, f"{parked_id}.{position}", 3 * BEAT_SECONDS)
                if (result := await _act_on(call, item, parked_id, position)) is not None:
                    return result
        except TimeoutError:
            raise _ended("The gateway process that held this call has gone.") from None
        except asyncio.CancelledError:
            detach(self.mailbox.cancel(call.caller, parked_id))
            raise

    async def cancel_all(self) -> None:
        for work in self._running:
            work.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


class _Parked:
    """The upstream's side of one call."""

    def __init__(self, parking: SuspendedCalls, call: Call, request: Request) -> None:
        self.id = f"parked-{secrets.token_hex(12)}"
        self._suspended = parking
        self._call = call
        self._outbox: asyncio.Queue[Json] = asyncio.Queue(_MAX_QUEUED)
        self._asking = asyncio.Lock()
        self.work = detach(self._run(request))

    async def notify(self, method: str, params: Json) -> None:
        await self._outbox.put({"notice": method, "params": params})

    async def ask(self, question: Question) -> Json | None:
        if not self._call.can_ask(question):
            return None
        caller, mailbox, key = self._call.caller, self._suspended.mailbox, f"upstream-{secrets.token_hex(12)}"
        async with self._asking:
            await mailbox.post(caller, f"{key}.open", True)
            await self._outbox.put({"question": key, **question._asdict()})
            try:
                answer = (await mailbox.wait(caller, f"{key}.answer", ANSWER_SECONDS))["answer"]
            except TimeoutError:
                # No request of the client's is open, so this silence is the only sign that it has left.
                self.work.cancel()
                raise asyncio.CancelledError from None
        return answer if isinstance(answer, dict) else None

    async def next_item(self) -> Json:
        """Empty if there was nothing to say for a beat."""
        if self._outbox.empty():
            arrival = asyncio.create_task(self._outbox.get())
            try:
                await asyncio.wait([arrival, self.work], timeout=BEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            finally:
                arrival.cancel()
            if arrival.done():
                return arrival.result()
        if not self._outbox.empty():
            return self._outbox.get_nowait()
        return _failed(_ended("The call that asked this question has ended.")) if self.work.done() else {}

    async def relay(self) -> None:
        def hear(event: Event) -> None:
            if (event.kind, event.subject) == ("cancel", self.id):
                self.work.cancel()

        caller = self._call.caller
        try:
            with self._suspended.events.subscribe(caller.tenant.id, hear), suppress(Failure, ControlUnavailable):
                for position in count(1):
                    item = await self.next_item()
                    await self._suspended.mailbox.post(caller, f"{self.id}.{position}", item)
                    if "outcome" in item:
                        return
        finally:
            self.work.cancel()

    async def _run(self, request: Request) -> None:
        try:
            item = {"outcome": "result", "result": await request(self)}
        except Failure as failure:
            item = _failed(failure)
        except ProtocolError as error:
            item = {"outcome": "error", **error.to_json()}
        except ControlUnavailable:
            item = _failed(_ended("The gateway could not sign its request."))
        await self._outbox.put(item)


async def _act_on(call: Call, item: Json, parked_id: str, position: int) -> Json | None:
    """The call's result, if the item holds it."""
    match item:
        case {"notice": method, "params": params}:
            await Direct(call).notify(method, params)
        case {"question": key, "method": method, "params": params}:
            call.memo = {"parked": parked_id, "position": position, "question": key}
            raise InputRequired({key: Question(method, params)})
        case {"outcome": "failure", "error": code, **fields}:
            raise Failure(Code(code), **fields)
        case {"outcome": "error", **fields}:
            raise ProtocolError(**fields)
    return item.get("result")


def _failed(failure: Failure) -> Json:
    return {"outcome": "failure", **failure.to_json()}


def _ended(message: str) -> Failure:
    return Failure(Code.UPSTREAM_UNAVAILABLE, message, MAY_HAVE_ACTED)
