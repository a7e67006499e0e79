"""The way back to an HTTP client, and the watch kept over its request while that stays open."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from mcp_types import INTERNAL_ERROR

from app.core import sdk
from app.core.call import Client, Question, SessionOptions
from app.core.codec import Json
from app.core.errors import ProtocolError
from app.core.model import Caller
from app.transport import jsonrpc, session_ids
from app.transport.exchange import ClientGone, Exchange
from app.transport.open_requests import OpenRequests

T = TypeVar("T")

# Most calls end sooner than this, and never pay for a watcher task.
_WATCH_AFTER_SECONDS = 0.1
_CHECK_SECONDS = 0.75
_KEEP_ALIVE_SECONDS = 15
# Leaves a call time to finish without its answer before a shutdown cuts it off.
LAST_ANSWER_SECONDS = 20
DRAIN_SECONDS = 40


class _ShuttingDown(ClientGone):
    pass


class HttpChannel:
    def __init__(
        self,
        exchange: Exchange,
        caller: Caller,
        client: Client,
        open_requests: OpenRequests,
        authenticate: Callable[[str | None], Awaitable[Caller]],
        draining: asyncio.Event,
    ) -> None:
        self.may_stream = True
        self.is_endless = False
        """Nothing but a disconnection or a shutdown ends this request."""
        self._exchange = exchange
        self._caller = caller
        self._client = client
        self._open_requests = open_requests
        self._session = open_requests.session_of(caller, client)
        self._authenticate = authenticate
        self._draining = draining
        self._watcher: asyncio.Task[None] | None = None
        self._interruption: Exception | None = None
        self._timeout: asyncio.Timeout | None = None
        self._cut_off_at = math.inf

    @property
    def can_stream(self) -> bool:
        return self.may_stream and self._exchange.accepts_stream

    async def open_stream(self) -> None:
        await self._exchange.push()

    async def notify(self, method: str, params: Json) -> None:
        if self.can_stream:
            await self._exchange.push(jsonrpc.request(method, params))

    async def request(self, question: Question) -> Json | None:
        question_id = session_ids.new_question(self._caller.member_id)
        send = partial(self._exchange.push, jsonrpc.request(*question, question_id))
        try:
            async with asyncio.timeout(None) as self._timeout:
                return await self._open_requests.ask(self._caller, question_id, send)
        except (asyncio.CancelledError, TimeoutError):
            # So that the client closes its dialog. After an interruption it may no longer be reading.
            if not self._interruption:
                await self.notify("notifications/cancelled", {"requestId": question_id})
            raise
        finally:
            self._timeout = None

    async def options(self) -> SessionOptions:
        return await self._open_requests.store.options(self._caller, self._session)

    async def set_log_level(self, level: str) -> None:
        await self._open_requests.store.set_log_level(self._caller, self._session, level)

    async def set_subscribed(self, uri: str, *, subscribed: bool) -> None:
        await self._open_requests.store.set_subscribed(self._caller, self._session, uri, subscribed=subscribed)

    async def current_caller(self) -> Caller:
        return await self._authenticate(self._exchange.headers.get("authorization"))

    async def supervise(self, request_id: object, work: Awaitable[T]) -> T:
        """Run `work` until it ends, is cancelled, loses its client or loses its credential."""
        task = self._task = asyncio.current_task()
        self._open_requests.running[self._cancel] = self._open_requests.request_key(
            self._caller, self._client, request_id
        )
        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, self._start_watching)
        try:
            return await work
        except asyncio.CancelledError:
            if not (task and self._interruption) or task.uncancel():
                raise
            if isinstance(self._interruption, _ShuttingDown) and self._client.is_modern:
                farewell = {"resultType": "complete", "_meta": {sdk.subscriptions.SUBSCRIPTION_ID_META_KEY: request_id}}
                await self._exchange.push(jsonrpc.success(request_id, farewell))
            raise self._interruption from None
        finally:
            timer.cancel()
            del self._open_requests.running[self._cancel]
            if self._watcher:
                self._watcher.cancel()

    def _cancel(self) -> None:
        self._interrupt(ProtocolError(jsonrpc.REQUEST_CANCELLED, "The request was cancelled."))

    def _interrupt(self, reason: Exception) -> None:
        if self._task and self._interruption is None:
            self._interruption = reason
            self._task.cancel()

    def _start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        gone = asyncio.create_task(self._exchange.disconnection())
        try:
            while not (await asyncio.wait([gone], timeout=_CHECK_SECONDS))[0]:
                if self._draining.is_set():
                    self._wind_down()
                await self.current_caller()
                await self._keep_alive()
            raise ClientGone
        except Exception as error:
            # Whatever stopped the watch, a request must not go on without one.
            self._interrupt(error)
        finally:
            gone.cancel()

    def _wind_down(self) -> None:
        if self.is_endless:
            raise _ShuttingDown
        self._cut_off_at = min(self._cut_off_at, time.monotonic() + DRAIN_SECONDS)
        if time.monotonic() >= self._cut_off_at:
            text = "The gateway is shutting down, and stopped this call. Check any change before you repeat it."
            raise ProtocolError(INTERNAL_ERROR, text, status=503)
        if self._timeout and self._timeout.when() is None:
            self._timeout.reschedule(asyncio.get_running_loop().time() + LAST_ANSWER_SECONDS)

    async def _keep_alive(self) -> None:
        exchange = self._exchange
        # curl accepts anything, and should still get plain JSON.
        expects_stream = self.may_stream and "text/event-stream" in exchange.headers.get("accept", "")
        if (exchange.is_streaming or expects_stream) and time.monotonic() - exchange.last_sent > _KEEP_ALIVE_SECONDS:
            try:
                await asyncio.wait_for(exchange.push(), _KEEP_ALIVE_SECONDS)
            except TimeoutError:
                raise ClientGone from None
