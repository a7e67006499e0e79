"""Calls, what their answers must hold, and how each protocol era puts them on the wire."""

from dataclasses import dataclass, field
from typing import NamedTuple

import httpx2
import orjson
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY

from app.core.codec import Json, dumps
from bench.process import BenchError

HANDSHAKE, MODERN = "2025-11-25", "2026-07-28"
KEY = "@KEY@"
"""Wherever this stands in a call, each request gets another number, from 1 to the call's `keys`."""
KEY_AS_NUMBER = orjson.Fragment(KEY)

_CLIENT = {"name": "bench", "version": "1"}
_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}

http = httpx2.Client(timeout=60, trust_env=False, limits=httpx2.Limits(max_keepalive_connections=0))


class Request(NamedTuple):
    method: str
    params: Json


def tool(name: str, /, **arguments: object) -> Request:
    return Request("tools/call", {"name": name, "arguments": arguments})


@dataclass(frozen=True)
class Markers:
    """`count` numbered markers in order, from the request's key upward, and no more after them."""

    prefix: str
    digits: int
    count: int


@dataclass(frozen=True)
class Call:
    token: str
    request: Request
    keys: int = 1
    markers: Markers | None = None
    contains: tuple[str, ...] = ()
    """Text that the raw answer must hold. It may use KEY."""


@dataclass
class Client:
    url: str
    version: str
    _sessions: dict[str, dict[str, str]] = field(default_factory=dict)

    def encode(self, call: Call) -> tuple[dict[str, str], str]:
        """Headers and body, with placeholders for the key and the id."""
        method, params = call.request
        headers = _HEADERS | {"authorization": f"Bearer {call.token}", "mcp-protocol-version": self.version}
        if self.version == MODERN:
            name = params.get("name") or params.get("uri")
            headers |= {"mcp-method": method} | ({"mcp-name": name} if name else {})
            meta = {PROTOCOL_VERSION_META_KEY: MODERN, CLIENT_INFO_META_KEY: _CLIENT, CLIENT_CAPABILITIES_META_KEY: {}}
            params = params | {"_meta": meta}
        else:
            if call.token not in self._sessions:
                self._sessions[call.token] = self._initialize(headers)
            headers |= self._sessions[call.token]
        return headers, dumps({"jsonrpc": "2.0", "id": "call#@N@", "method": method, "params": params})

    def context_bytes(self, call: Call) -> int:
        """The size of what a model would be shown of the answer."""
        headers, body = self.encode(call)
        result = _result(http.post(self.url, headers=headers, content=body.replace(KEY, str(call.keys))))
        if "content" in result:
            return sum(len(block["text"].encode()) for block in result["content"])
        return len(orjson.dumps(result))

    def check_that_it_authenticates(self) -> None:
        headers = _HEADERS | {"authorization": "Bearer wrong"}
        response = http.post(self.url, headers=headers, json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
        if response.status_code != 401:
            raise BenchError(f"{self.url} answered a wrong token with {response.status_code}, not 401.")

    def _initialize(self, headers: dict[str, str]) -> dict[str, str]:
        params = {"protocolVersion": self.version, "capabilities": {}, "clientInfo": _CLIENT}
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
        response = http.post(self.url, headers=headers, json=message)
        _result(response)
        session = {name: value for name, value in response.headers.items() if name == "mcp-session-id"}
        http.post(self.url, headers=headers | session, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        return session


def _result(response: httpx2.Response) -> Json:
    is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
    text = response.text.rpartition("\ndata:")[2] if is_stream else response.text
    result: Json | None = orjson.loads(text).get("result") if response.is_success else None
    if result is None or result.get("isError"):
        raise BenchError(f"{response.url} answered {response.status_code}: {response.text[:1000]}")
    return result
