"""The Starlette app."""

import asyncio
import hmac
import signal
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from types import FrameType
from typing import Any

from mcp_types import INVALID_REQUEST
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from app.aio.batch import Batcher
from app.aio.budget import offload, sender
from app.api import routes as api
from app.console import routes as console
from app.core.codec import Json
from app.core.errors import ProtocolError
from app.core.log import configure_logging, writer
from app.core.settings import Settings
from app.crypto.signing import JWKS_PATH
from app.oauth import endpoints as oauth
from app.server import telemetry
from app.server.tuning import tune_process
from app.server.wiring import FeatureFactory, Wiring, running_wiring
from app.store import signing_keys
from app.transport.exchange import read_headers
from app.web import errors, pages, signin

_MCP_PATHS = frozenset({"/mcp", "/mcp/"})
# An orchestrator or an upstream calls these by whatever address it has.
_ANY_HOST_PATHS = frozenset({"/healthz", "/readyz", "/metrics", JWKS_PATH})


class Gatepost(Starlette):
    wiring: Wiring

    def __init__(self, settings: Settings, extra_features: Sequence[FeatureFactory] = ()) -> None:
        configure_logging(settings.log_level)
        self._settings = settings
        self._extra_features = extra_features
        self._draining = asyncio.Event()
        # Anyone may ask for the keys, so requests share a read.
        self._key_reads: Batcher[None, Json] = Batcher(
            lambda _: signing_keys.published(self.wiring.control), pause=0.05
        )
        routes = [
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            Route("/metrics", self._metrics),
            Route(JWKS_PATH, self._keys),
            Mount("/static", StaticFiles(directory=pages.STATIC)),
            *signin.routes,
            *console.routes,
            *api.routes,
            *oauth.routes(settings),
        ]
        super().__init__(routes=routes, exception_handlers=errors.handlers, lifespan=type(self)._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # The endpoint handles its own errors, so it skips the router and its middleware.
            if scope["path"] in _MCP_PATHS:
                return await self.wiring.endpoint(scope, receive, send)
            if scope["path"] not in _ANY_HOST_PATHS:
                try:
                    self._check_host(read_headers(scope))
                except ProtocolError as error:
                    return await PlainTextResponse(error.message, error.status)(scope, receive, send)
                sender.set(self.wiring.site.network(Request(scope)))
        return await super().__call__(scope, receive, send)

    def _check_host(self, headers: Mapping[str, str]) -> None:
        origins = self.wiring.endpoint.origins
        origins.check(headers)
        if origins.is_token_only(headers):
            raise ProtocolError(INVALID_REQUEST, "This host name serves only /mcp, with a token.", status=404)

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        # uvicorn waits for open requests before it ends the lifespan, so streams must hear the signal itself.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, partial(self._start_draining, signal.getsignal(number)))
        async with running_wiring(self._settings, self._draining, self._extra_features) as self.wiring:
            self.state.site, self.state.console = self.wiring.site, self.wiring.console
            self.state.managers = self.wiring.console.managers
            tune_process()
            yield
        writer.flush()  # uvicorn ends the process by raising its signal again, which skips exit handlers.

    def _start_draining(self, stop_server: Any, number: int, frame: FrameType | None) -> None:
        self._draining.set()
        stop_server(number, frame)

    async def _keys(self, _: Request) -> Response:
        return JSONResponse(await self._key_reads.submit(None), headers={"cache-control": "no-cache"})

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _readiness(self, _: Request) -> Response:
        if self._draining.is_set():
            return JSONResponse({"status": "shutting down"}, 503)
        if not self.wiring.feed.is_current:
            return JSONResponse({"status": "no change feed from the control database"}, 503)
        if self.wiring.health.problem:
            # Anyone may ask, so the cause goes only to the log.
            return JSONResponse({"status": "the control database or its audit log cannot be written"}, 503)
        return JSONResponse({"status": "ok"})

    async def _metrics(self, request: Request) -> Response:
        token = self._settings.metrics_token
        if not token:
            return PlainTextResponse("Set GATEPOST_METRICS_TOKEN to turn metrics on.", 404)
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
            return PlainTextResponse("Send GATEPOST_METRICS_TOKEN as a bearer token.", 401)
        return Response(await offload(telemetry.metrics), media_type=CONTENT_TYPE_LATEST)
