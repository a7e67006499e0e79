"""Serving the tools over stdio or HTTP, and ending every run before the process goes."""

import asyncio
import signal
import socket
from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings

from app.aio.background import detach
from app.cursor.assertions import RequireAssertion, asserted_actor
from app.cursor.runner import Runner
from app.cursor.tools import make_server


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """uvicorn would wait for a run to finish by itself."""
        return nullcontext()


async def serve_stdio(runner: Runner) -> None:
    await _until_stopped(runner, make_server(runner, lambda _: "").run_stdio_async())


async def serve_http(runner: Runner, listener: socket.socket, gateway_url: str, audience: str) -> None:
    # No web page can make an assertion, so the Host needs no check.
    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app = make_server(runner, asserted_actor).streamable_http_app(stateless_http=True, transport_security=any_host)
    config = uvicorn.Config(RequireAssertion(app, gateway_url, audience), log_config=None, access_log=False)
    await _until_stopped(runner, _Server(config).serve([listener]))


async def _until_stopped(runner: Runner, serving: Awaitable[None]) -> None:
    loop = asyncio.get_running_loop()

    async def stop(number: int) -> None:
        await runner.stop()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    for name in {"SIGTERM", "SIGINT", "SIGHUP"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], lambda number, _: loop.call_soon_threadsafe(detach, stop(number)))
    try:
        await serving
    finally:
        await runner.stop()
