"""Lets in only requests that the gateway has signed for this one upstream of this one tenant."""

import asyncio
import time

import httpx2
from mcp.server.mcpserver.exceptions import ToolError
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from app.core.codec import Json
from app.core.log import log
from app.crypto import signing
from app.cursor.tools import Request

_FRESH_SECONDS = 60
_RETRY_SECONDS = 1


class RequireAssertion:
    def __init__(self, app: ASGIApp, gateway_url: str, audience: str) -> None:
        self._app = app
        self._keys_url = gateway_url.rstrip("/").removesuffix("/mcp") + signing.JWKS_PATH
        self._audience = audience
        self._keys: Json = {"keys": []}
        self._fetched_at = float("-inf")
        self._fetching = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                claims = await self._verify(Headers(scope=scope).get(signing.ASSERTION_HEADER, ""))
            except signing.NotGenuine as error:
                log.warning("assertion refused", cause=str(error))
                refusal = f"This server takes only the gateway's assertions for {self._audience}: {error}."
                return await PlainTextResponse(refusal, 401)(scope, receive, send)
            scope["state"] = {**scope.get("state", {}), "claims": claims}
        return await self._app(scope, receive, send)

    async def _verify(self, assertion: str) -> Json:
        arrived_at = time.monotonic()
        if arrived_at - self._fetched_at > _FRESH_SECONDS:
            await self._fetch_keys(arrived_at)
        try:
            return signing.verify(assertion, self._keys, "assertion", self._audience)
        except signing.UnknownKey:
            await self._fetch_keys(arrived_at)
            return signing.verify(assertion, self._keys, "assertion", self._audience)

    async def _fetch_keys(self, newer_than: float) -> None:
        """Those who are waiting share one fetch, and there is at most one a second."""
        async with self._fetching:
            if self._fetched_at < newer_than:
                await asyncio.sleep(max(0, self._fetched_at + _RETRY_SECONDS - time.monotonic()))
                try:
                    # A proxy that is set for the agent could answer a plain HTTP request with keys of its own.
                    async with httpx2.AsyncClient(timeout=5, trust_env=self._keys_url.startswith("https:")) as client:
                        self._keys = {"keys": (await client.get(self._keys_url)).raise_for_status().json()["keys"]}
                except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
                    log.error("cannot fetch the gateway's keys", url=self._keys_url, cause=str(error))
                self._fetched_at = time.monotonic()


def asserted_actor(context: Request) -> str:
    assert context.request_context.request
    claims = context.request_context.request.state.claims
    if "actor" not in claims:
        raise ToolError("This assertion names no actor. It is only good for listing tools.")
    # The id, because a removed tenant's name can be given to another.
    return f"{claims['tenant_id']} {claims['actor']}"
