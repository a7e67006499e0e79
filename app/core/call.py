"""One request as a handler sees it, the same in both protocol eras and on every transport."""

import asyncio
import os
import time
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Protocol, TypeVar

from app.core.codec import LARGE_BYTES, Json
from app.core.model import Caller

T = TypeVar("T")

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
ANSWER_SECONDS = 120
PROGRESS_SECONDS = 1

_CAPABILITIES = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}
_PROCESS = os.urandom(6).hex()
_request_numbers = count(1)


def new_request_id() -> str:
    return f"{_PROCESS}-{next(_request_numbers)}"


def answerable(declared: object) -> Json:
    """Of the capabilities that a client declares, only those that say what it can be asked."""
    return {
        name: {mode: {} for mode in ("form", "url", "tools") if mode in declared[name]}
        for name in _CAPABILITIES.values()
        if isinstance(declared, dict) and isinstance(declared.get(name), dict)
    }


class Client(NamedTuple):
    """What the client says about itself. None of it is trusted for authorization."""

    version: str
    name: str | None
    capabilities: Json
    is_modern: bool = False
    """Speaks the 2026 protocol, which has no handshake and no requests from the server."""
    session: str | None = None


class Question(NamedTuple):
    """An elicitation, sampling or roots request."""

    method: str
    params: Json


class SessionOptions(NamedTuple):
    """What a handshake session has asked for since it began."""

    log_level: str = "info"
    subscriptions: Sequence[str] = ()


class InputRequired(Exception):
    """Ends a 2026 request early. The client repeats it with the answers, and the handler starts over."""

    def __init__(self, questions: Mapping[str, Question]) -> None:
        self.questions = questions


class Channel(Protocol):
    """The way back to the client while its request is open."""

    @property
    def can_stream(self) -> bool: ...

    async def open_stream(self) -> None: ...

    async def notify(self, method: str, params: Json) -> None: ...

    async def request(self, question: Question) -> Json | None:
        """The client's result, or None if it answered with an error."""

    async def options(self) -> SessionOptions: ...

    async def set_log_level(self, level: str) -> None: ...

    async def set_subscribed(self, uri: str, *, subscribed: bool) -> None: ...

    async def current_caller(self) -> Caller:
        """The caller as of now, for a request that stays open. Raises Unauthenticated."""


@dataclass(slots=True)
class Call:
    caller: Caller
    client: Client
    channel: Channel
    method: str
    params: Json
    id: str | int | None = None
    request_id: str = field(default_factory=new_request_id)
    address: str | None = None
    headers: Mapping[str, str] | None = None
    size: int = 0
    """Of the message, in bytes."""
    started: float = field(default_factory=time.time)

    # Carried from one round of a 2026 request to the next.
    answers: dict[str, Json | None] = field(default_factory=dict)
    memo: Json = field(default_factory=dict)

    # Filled in by the handler, for the audit record.
    database: str | None = None
    rows: int | None = None

    @property
    def meta(self) -> Json:
        meta: Json = self.params.get("_meta") or {}
        return meta

    @property
    def is_large(self) -> bool:
        return self.size > LARGE_BYTES

    def can_ask(self, question: Question) -> bool:
        declared = self.client.capabilities.get(_CAPABILITIES.get(question.method, ""))
        if not isinstance(declared, dict) or not (self.client.is_modern or self.channel.can_stream):
            return False
        if question.method == "elicitation/create":
            return question.params.get("mode", "form") in (declared or {"form"})
        return True

    async def ask(self, key: str, question: Question) -> Json | None:
        return (await self.ask_all({key: question}))[key]

    async def ask_all(self, questions: Mapping[str, Question]) -> dict[str, Json | None]:
        """The answer to each question, or None where the client cannot or does not answer.

        A handler may be run again from its start to get here, so it must do nothing lasting first.
        """
        unanswered = {
            key: question for key, question in questions.items() if key not in self.answers and self.can_ask(question)
        }
        if unanswered and self.client.is_modern:
            raise InputRequired(unanswered)
        self.answers |= dict.fromkeys(unanswered)
        # A client that ignores one question is not kept waiting on the rest.
        with suppress(TimeoutError):
            for key, question in unanswered.items():
                self.answers[key] = await asyncio.wait_for(self.channel.request(question), ANSWER_SECONDS)
        return {key: self.answers.get(key) for key in questions}

    async def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        if (token := self.meta.get("progressToken")) is not None:
            report = {"progressToken": token, "progress": done, "total": total, "message": message}
            await self.channel.notify(
                "notifications/progress", {key: value for key, value in report.items() if value is not None}
            )

    def with_progress(self, work: Awaitable[T]) -> Awaitable[T]:
        """Report the time spent on `work`, if the client asked for progress."""
        return self._report_while(work) if "progressToken" in self.meta else work

    async def log(self, level: str, data: object) -> None:
        wanted = self.meta.get(LOG_LEVEL_KEY) if self.client.is_modern else (await self.channel.options()).log_level
        if wanted in LOG_LEVELS and LOG_LEVELS.index(level) >= LOG_LEVELS.index(wanted):
            await self.channel.notify("notifications/message", {"level": level, "logger": "gatepost", "data": data})

    async def _report_while(self, work: Awaitable[T]) -> T:
        async def report() -> None:
            while True:
                await asyncio.sleep(PROGRESS_SECONDS)
                seconds = round(time.time() - self.started, 1)
                await self.progress(seconds, message=f"Running for {seconds:.0f} s")

        reporter = asyncio.create_task(report())
        try:
            return await work
        finally:
            reporter.cancel()
