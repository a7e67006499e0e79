"""MCP by hand, for tests that choose which process gets each message, or that read a stream event by event."""

import json
from contextlib import contextmanager

from tests.support.client import http, message

MODERN = "2026-07-28"
HANDSHAKE = "2025-11-25"
_PREFIX = "io.modelcontextprotocol"


class Peer:
    """One client in either era. In the handshake era it holds a session."""

    def __init__(self, caller, era="legacy", **capabilities):
        self.caller = caller
        self.is_modern = era == MODERN
        self.capabilities = capabilities
        self.headers = {"accept": "application/json, text/event-stream"}
        if not self.is_modern:
            info = {"name": "test", "version": "1"}
            hello = message("initialize", protocolVersion=HANDSHAKE, capabilities=capabilities, clientInfo=info)
            self.headers["mcp-session-id"] = caller.post(hello).headers["mcp-session-id"]
        self.headers["mcp-protocol-version"] = MODERN if self.is_modern else HANDSHAKE

    def request(self, method, **params):
        if self.is_modern:
            envelope = {f"{_PREFIX}/protocolVersion": MODERN, f"{_PREFIX}/clientCapabilities": self.capabilities}
            params["_meta"] = params.get("_meta", {}) | envelope
        return message(method, **params)

    def call(self, tool, /, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def post(self, body, via=None):
        return self._caller(via).post(body, self._headers_for(body))

    @contextmanager
    def stream(self, body, via=None):
        """The reply's messages, as they arrive. With no body, the session's GET stream."""
        caller = self._caller(via)
        headers = caller.headers | self._headers_for(body)
        with http.stream("POST" if body else "GET", caller.url, json=body, headers=headers) as response:
            yield Stream(response)

    @contextmanager
    def listen(self, *uris, via=None):
        """An open stream of every kind of change notice."""
        if self.is_modern:
            wanted = {f"{name}ListChanged": True for name in ("tools", "prompts", "resources")}
            body = self.request("subscriptions/listen", notifications=wanted | {"resourceSubscriptions": uris})
        else:
            body = None
            for uri in uris:
                assert self.post(self.request("resources/subscribe", uri=uri)).json()["result"] == {}
        with self.stream(body, via) as stream:
            if self.is_modern and stream.is_open:
                assert next(stream)["method"] == "notifications/subscriptions/acknowledged"
            yield stream

    def _caller(self, gateway):
        return self.caller.via(gateway) if gateway else self.caller

    def _headers_for(self, body):
        if not self.is_modern:
            return self.headers
        name = body["params"].get("name") or body["params"].get("uri")
        return self.headers | {"mcp-method": body["method"]} | ({"mcp-name": name} if name else {})


class Stream:
    def __init__(self, response):
        self.response = response
        self.is_open = response.headers["content-type"] == "text/event-stream"
        self._lines = (line.removeprefix("data: ") for line in response.iter_lines() if line.startswith(("data:", "{")))

    def __iter__(self):
        return self

    def __next__(self):
        return json.loads(next(self._lines))


def answer(question, **result):
    return {"jsonrpc": "2.0", "id": question["id"], "result": result}


def cancellation(request):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}}


def tool_result(reply):
    return json.loads(reply["result"]["content"][0]["text"])
