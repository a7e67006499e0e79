"""Calling the gateway: with bare HTTP, or with the official client."""

import json
from contextlib import asynccontextmanager
from itertools import count

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

ERAS = ("legacy", "2026-07-28")

http = httpx2.Client(timeout=60, trust_env=False, verify=False, limits=httpx2.Limits(max_keepalive_connections=0))
_ids = count(1)


def message(method, **params):
    return {"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params}


def decoded(text):
    return json.loads(text) if text.startswith("{") else text


class Caller:
    def __init__(self, url, token):
        self.url = url
        self.token = token
        self.headers = {"authorization": f"Bearer {token}"}

    def via(self, gateway):
        return Caller(gateway.mcp_url, self.token)

    def post(self, body, headers=None):
        content = body if isinstance(body, str | bytes) else json.dumps(body)
        return http.post(self.url, content=content, headers=self.headers | (headers or {}))

    def rpc(self, method, **params):
        """The whole JSON-RPC reply."""
        return self.post(message(method, **params)).json()

    def attempt(self, tool, /, **arguments):
        """A tool's decoded result, whether or not it failed."""
        return decoded(self._result(tool, arguments)["content"][0]["text"])

    def call(self, tool, /, **arguments):
        """The decoded result of a call that must succeed."""
        result = self._result(tool, arguments)
        assert not result.get("isError"), result
        return decoded(result["content"][0]["text"])

    def fail(self, tool, /, **arguments):
        """The error object of a call that must fail."""
        result = self._result(tool, arguments)
        assert result.get("isError"), result
        return decoded(result["content"][0]["text"])

    def rows(self, statement, *params):
        return self.call("query", statement=statement, params=params)["rows"]

    def refusal(self):
        """Why the credential is refused, or None if it is accepted."""
        response = self.post(message("ping"))
        return None if response.is_success else response.json()["error"]["data"]["reason"]

    def tools(self):
        return [tool["name"] for tool in self.rpc("tools/list")["result"]["tools"]]

    @asynccontextmanager
    async def official(self, era, **options):
        async with (
            httpx2.AsyncClient(headers=self.headers, timeout=60, trust_env=False, verify=False) as client,
            Client(streamable_http_client(self.url, http_client=client), mode=era, **options) as connected,
        ):
            yield connected

    def _result(self, tool, arguments):
        reply = self.rpc("tools/call", name=tool, arguments=arguments)
        assert "result" in reply, reply
        return reply["result"]
