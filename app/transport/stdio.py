"""MCP over standard input and output, for one caller."""

import asyncio
import sys
import threading
from itertools import count

import orjson

from app.core.call import Call, Client, Question, SessionOptions
from app.core.codec import Json
from app.core.errors import ProtocolError
from app.core.model import Caller
from app.gateway.methods import LISTEN
from app.gateway.pipeline import Pipeline
from app.transport import jsonrpc


class StdioTransport:
    """Also the channel of every call, since they all share one client."""

    can_stream = True

    def __init__(self, pipeline: Pipeline, caller: Caller) -> None:
        self._pipeline = pipeline
        self._caller = caller
        self._client = Client(jsonrpc.OLDEST_VERSION, None, {})
        self._options = SessionOptions()
        self._running: dict[asyncio.Task[None], Json] = {}
        self._questions: dict[object, asyncio.Future[Json | None]] = {}
        self._question_numbers = count(1)

    async def serve(self) -> None:
        """Until the input ends and the calls that it held are answered."""
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes | None](maxsize=64)

        def read_lines() -> None:
            # A thread, because Windows cannot wait on a pipe; its own handle, so that exit never waits for it.
            stdin = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
            while line := stdin.readline(jsonrpc.MAX_MESSAGE_BYTES + 1):
                rest = line
                while rest and not rest.endswith(b"\n"):
                    rest = stdin.readline(jsonrpc.MAX_MESSAGE_BYTES)
                asyncio.run_coroutine_threadsafe(lines.put(line), loop).result()
            asyncio.run_coroutine_threadsafe(lines.put(None), loop)

        threading.Thread(target=read_lines, daemon=True).start()
        while line := await lines.get():
            if line.strip():
                self._receive(line)

        self.can_stream = False
        for answered in self._questions.values():
            if not answered.done():
                answered.set_result(None)
        for task, message in self._running.items():
            if message["method"] == LISTEN:
                task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def open_stream(self) -> None:
        """Standard output is always open."""

    async def notify(self, method: str, params: Json) -> None:
        _write(jsonrpc.request(method, params))

    async def request(self, question: Question) -> Json | None:
        question_id = f"gatepost-{next(self._question_numbers)}"
        answered = self._questions[question_id] = asyncio.Future[Json | None]()
        try:
            _write(jsonrpc.request(*question, question_id))
            return await answered
        finally:
            del self._questions[question_id]

    async def options(self) -> SessionOptions:
        return self._options

    async def set_log_level(self, level: str) -> None:
        self._options = SessionOptions(level)

    async def set_subscribed(self, uri: str, *, subscribed: bool) -> None:
        """Only tasks announce updates, and there are none over stdio."""

    async def current_caller(self) -> Caller:
        return self._caller

    def _receive(self, line: bytes) -> None:
        message = None
        try:
            if len(line) > jsonrpc.MAX_MESSAGE_BYTES:
                raise jsonrpc.too_large()
            message = jsonrpc.decode(line)
            self._dispatch(jsonrpc.check(message))
        except ProtocolError as error:
            _write(jsonrpc.failure(jsonrpc.id_of(message), error))

    def _dispatch(self, message: Json) -> None:
        if "method" not in message:
            answered = self._questions.get(message["id"])
            if answered and not answered.done():
                answered.set_result(jsonrpc.result_of(message))
        elif "id" in message:
            if message["method"] == "initialize":
                self._client = jsonrpc.handshake_client(message["params"])
            client = jsonrpc.modern_client(message) if jsonrpc.is_modern(message) else self._client
            call = Call(self._caller, client, self, message["method"], message["params"], message["id"])
            task = asyncio.create_task(self._answer(call))
            self._running[task] = message
            task.add_done_callback(self._running.pop)
        elif message["method"] == "notifications/cancelled":
            for task, running in self._running.items():
                if running["id"] == message["params"].get("requestId"):
                    task.cancel()

    async def _answer(self, call: Call) -> None:
        try:
            _write(jsonrpc.success(call.id, await self._pipeline.serve(call)))
        except ProtocolError as error:
            _write(jsonrpc.failure(call.id, error))


def _write(message: Json) -> None:
    sys.stdout.buffer.write(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))
    sys.stdout.buffer.flush()
