"""Carries an upstream's questions and notices to our client, whichever era each of them speaks."""

import secrets
from collections.abc import Mapping
from itertools import count

from app.core.call import LOG_LEVELS, Call, Question
from app.core.codec import Json
from app.features.upstreams.session import Session, read_question

_MAX_ROUNDS = 20


class Direct:
    """For a client whose request stays open throughout."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._numbers = count()

    async def notify(self, method: str, params: Json) -> None:
        match method, params:
            case "notifications/progress", {"progress": int() | float() as done}:
                total, text = params.get("total"), params.get("message")
                await self._call.progress(
                    done, total if isinstance(total, int | float) else None, text if isinstance(text, str) else None
                )
            case "notifications/message", {"level": str(level), "data": data} if level in LOG_LEVELS:
                await self._call.log(level, data)

    async def ask(self, question: Question) -> Json | None:
        return await self._call.ask(f"upstream {next(self._numbers)}", question)


async def in_rounds(call: Call, session: Session, params: Json, headers: Mapping[str, str]) -> Json:
    """With a 2026 upstream. If our client is of 2026 too, each round starts here again, from `call.memo`."""
    while True:
        number = call.memo.get("round", 0)
        carried = await _answers(call, session, number) if number else {}
        match await session.request(call.method, params | carried, Direct(call), headers):
            case {"resultType": "input_required"} as result if number < _MAX_ROUNDS:
                call.memo = {
                    "round": number + 1,
                    "state": result.get("requestState"),
                    "questions": _questions(call, result),
                }
            case {"resultType": "input_required"}:
                raise session.link.unavailable(f"asked for input {_MAX_ROUNDS} times in one call")
            case result:
                return result


async def _answers(call: Call, session: Session, number: int) -> Json:
    """What the upstream needs to go on from its last round."""
    asked = {key: Question(*question) for key, question in call.memo["questions"].items()}
    given = await call.ask_all({f"{number} {key}": question for key, question in asked.items()})
    answers = {}
    for (key, question), answer in zip(asked.items(), given.values(), strict=True):
        if answer is None and question.method != "elicitation/create":
            raise session.link.unavailable("needs input that your client did not give", "Use a client that can.")
        answers[key] = answer or {"action": "cancel"}
    carried = {"inputResponses": answers or None, "requestState": call.memo["state"]}
    return {name: value for name, value in carried.items() if value is not None}


def _questions(call: Call, result: Json) -> Json:
    asked, questions = result.get("inputRequests"), {}
    for key, request in asked.items() if isinstance(asked, dict) else ():
        method, params = read_question(request)
        if params.get("mode") == "url" and not call.client.is_modern:
            params.setdefault("elicitationId", secrets.token_hex(8))  # Only the handshake era requires one.
        questions[key] = [method, params]
    return questions
