"""Carries an upstream's questions and notices to our client, whichever era each of them speaks."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count

from app.control.sessions import SessionStore
from app.core.background import detach
from app.core.call import ANSWER_SECONDS, LOG_LEVELS, Call, InputRequired, Question
from app.core.codec import Json
from app.core.errors import Code, ControlUnavailable, Failure, ProtocolError
from app.core.events import Event, Events
from app.upstreams.session import Listener, Session

_MAX_ROUNDS = 20
_BEAT_SECONDS = 5
_MAX_QUEUED = 100


class Direct:
    """For a client whose request stays open throughout."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._numbers = count()

    async def notify(self, method: str, params: Json) -> None:
        match method, params:
            case "notifications/progress", {"progress": int() | float() as done}:
                await self._call.progress(done, params.get("total"), params.get("message"))
            case "notifications/message", {"level": str(level), "data": data} if level in LOG_LEVELS:
                await self._call.log(level, data)

    async def ask(self, question: Question) -> Json | None:
        return await self._call.ask(f"upstream {next(self._numbers)}", question)


async def in_rounds(call: Call, session: Session, params: Json, headers: Mapping[str, str]) -> Json:
    """With a 2026 upstream. If our client is of 2026 too, each round starts here again, from `call.memo`."""
    while True:
        state, answers = call.memo.get("state"), {}
        if number := call.memo.get("round", 0):
            asked = {key: Question(*question) for key, question in call.memo["questions"].items()}
            given = await call.ask_all({f"{number} {key}": question for key, question in asked.items()})
            answers = dict(zip(asked, given.values(), strict=True))
            if any(answer is None and asked[key].method != "elicitation/create" for key, answer in answers.items()):
                raise session.link.unavailable("needs input that your client did not give", "Use a client that can.")
        carried = {
            "inputResponses": {key: answer or {"action": "cancel"} for key, answer in answers.items()},
            "requestState": state,
        }
        carried = {name: value for name, value in carried.items() if value}
        match await session.request(call.method, params | carried, Direct(call), headers):
            case {"resultType": "input_required"} as result if number < _MAX_ROUNDS:
                call.memo = {"round": number + 1, "state": result.get("requestState"), "questions": _questions(result)}
            case {"resultType": "input_required"}:
                raise session.link.unavailable(f"asked for input {_MAX_ROUNDS} times in one call")
            case result:
                return result


def _questions(result: Json) -> Json:
    asked = result.get("inputRequests")
    return {
        key: [str(each.get("method")), each["params"] if isinstance(each.get("params"), dict) else {}]
        for key, each in (asked.items() if isinstance(asked, dict) else ())
        if isinstance(each, dict)
    }


class Parking:
    """Joins a handshake upstream, which asks in mid-request, to a 2026 client, which answers in a new one.

    The upstream's request stays open on the process that made it. The client's later requests may reach any
    process, so from the first question on, the two sides talk through the mailbox. Nothing is ever sent twice.
    """

    def __init__(self, store: SessionStore, events: Events) -> None:
        self.store = store
        self.events = events

    async def start(self, call: Call, request: Callable[[Listener], Awaitable[Json]]) -> Json:
        parked = _Parked(self, call)
        work = detach(parked.run(request))
        try:
            while not await _act_on(call, parked.id, -1, item := await parked.outbox.get()):
                pass
            return dict(item["result"])
        except InputRequired:
            detach(parked.relay(work))
            raise
        except BaseException:
            work.cancel()
            raise

    async def resume(self, call: Call) -> Json:
        parked_id, position = call.memo["parked"], call.memo["position"]
        await self.store.post_answer(call.caller, f"{parked_id}.answer", {"answer": call.answers.get(_key(position))})
        try:
            while True:
                position += 1
                item = await self.take(call, f"{parked_id}.{position}", 3 * _BEAT_SECONDS)
                if await _act_on(call, parked_id, position, item):
                    return dict(item["result"])
        except TimeoutError:
            hint = "It may have acted. Check before you call again."
            raise Failure(Code.UPSTREAM_UNAVAILABLE, "The call that asked this question has ended.", hint) from None
        except asyncio.CancelledError:
            detach(self.store.broadcast(Event(call.caller.tenant.id, "cancel", parked_id)))
            raise

    async def take(self, call: Call, key: str, seconds: float) -> Json:
        posted = asyncio.Event()

        def hear(event: Event) -> None:
            # After a gap in the change feed, "changed" stands for whatever was missed.
            if event.kind == "changed" or event.subject == key:
                posted.set()

        with self.events.subscribe(call.caller.tenant.id, hear):
            async with asyncio.timeout(seconds):
                while not isinstance(item := await self.store.take_answer(call.caller, key), dict):
                    await posted.wait()
                    posted.clear()
                return item


class _Parked:
    def __init__(self, parking: Parking, call: Call) -> None:
        self.id = f"parked-{secrets.token_hex(12)}"
        self.outbox: asyncio.Queue[Json] = asyncio.Queue(_MAX_QUEUED)
        self._parking = parking
        self._call = call
        self._asking = asyncio.Lock()

    async def run(self, request: Callable[[Listener], Awaitable[Json]]) -> None:
        outcome: Json
        try:
            outcome = {"result": await request(self)}
        except Failure as failure:
            outcome = {"failure": [failure.code, failure.message, failure.hint]}
        except ProtocolError as error:
            outcome = {"error": [error.code, error.message]}
        except ControlUnavailable:
            outcome = {"failure": [Code.UPSTREAM_UNAVAILABLE, "The gateway could not sign its request.", "Try again."]}
        await self.outbox.put(outcome)

    async def notify(self, method: str, params: Json) -> None:
        await self.outbox.put({"notice": [method, params]})

    async def ask(self, question: Question) -> Json | None:
        if self._call.can_ask(question):
            async with self._asking:
                await self.outbox.put({"question": [*question]})
                with suppress(TimeoutError, ControlUnavailable):
                    answer = (await self._parking.take(self._call, f"{self.id}.answer", ANSWER_SECONDS))["answer"]
                    return answer if isinstance(answer, dict) else None
        return None

    async def relay(self, work: asyncio.Task[None]) -> None:
        """An empty item says that this process is still there."""
        caller, store = self._call.caller, self._parking.store
        with self._parking.events.subscribe(
            caller.tenant.id, lambda event: event[1:] == ("cancel", self.id) and work.cancel()
        ):
            try:
                for position in count():
                    if work.done() and self.outbox.empty():
                        return
                    item: Json = {}
                    with suppress(TimeoutError):
                        item = await asyncio.wait_for(self.outbox.get(), _BEAT_SECONDS)
                    await store.post_answer(caller, f"{self.id}.{position}", {"position": position} | item)
            finally:
                work.cancel()


async def _act_on(call: Call, parked_id: str, position: int, item: Json) -> bool:
    """Returns whether the item is the result."""
    match item:
        case {"notice": [method, params]}:
            await Direct(call).notify(method, params)
        case {"question": [method, params]}:
            call.memo = {"parked": parked_id, "position": position}
            raise InputRequired({_key(position): Question(method, params)})
        case {"failure": [code, message, hint]}:
            raise Failure(Code(code), message, hint)
        case {"error": [code, message]}:
            raise ProtocolError(code, message)
    return "result" in item


def _key(position: int) -> str:
    return f"upstream {position + 1}"
