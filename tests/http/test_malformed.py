import json

import pytest
from hypothesis import example, given, settings

from app.transport.jsonrpc import MAX_MESSAGE_BYTES
from tests.support.client import http, message
from tests.support.strategies import messages

PING = '{"jsonrpc":"2.0","id":1,"method":"ping"}'
CASES = {
    "empty": (b"", 400, -32700, "not valid JSON"),
    "cut short": (PING[:-1], 400, -32700, "column"),
    "UTF-16": (PING.encode("utf-16"), 400, -32700, "UTF-8"),
    "deep": ("[" * 100 + "]" * 100, 400, -32700, "nested more than 64"),
    "very deep": ("[" * 100_000 + "]" * 100_000, 400, -32700, "not valid JSON"),
    "too large": (PING.ljust(MAX_MESSAGE_BYTES + 1), 413, -32600, "1 MiB"),
    "not an object": ("7", 400, -32600, '"jsonrpc": "2.0"'),
    "empty batch": ("[]", 400, -32600, "1 to 50 messages"),
    "no method": ('{"jsonrpc":"2.0","id":1}', 400, -32600, "no method"),
    "odd id": (PING.replace("1", "true"), 400, -32600, "its id"),
    "params in a list": (message("ping") | {"params": [1]}, 400, -32600, "params an object"),
    "unknown method": (message("tools/run"), 200, -32601, "tools/run"),
    "unknown tool": (message("tools/call", name="sql"), 200, -32602, "Unknown tool 'sql'"),
    "no tool": (message("tools/call"), 200, -32602, "name"),
    "arguments as text": (message("tools/call", name="query", arguments="select 1"), 200, -32602, "arguments"),
}


@pytest.mark.parametrize(("body", "status", "code", "words"), CASES.values(), ids=CASES)
def test_bad_input_gets_a_json_rpc_error(caller, body, status, code, words):
    response = caller.post(body)
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (status, code)
    assert words in error["message"]


def test_the_size_limit_holds_without_a_content_length(caller):
    chunks = (b" " * 65_536 for _ in range(17))
    assert http.post(caller.url, content=chunks, headers=caller.headers).status_code == 413


@pytest.mark.parametrize("body", [PING.ljust(MAX_MESSAGE_BYTES), f"\ufeff{PING}\r\n"], ids=["largest", "from Notepad"])
def test_unusual_but_valid_bodies_are_served(caller, body):
    assert caller.post(body).json() == {"jsonrpc": "2.0", "id": 1, "result": {}}


def test_a_tiny_number_reaches_postgresql_unrounded(caller):
    body = message("tools/call", name="query", arguments={"statement": "select $1::numeric > 0", "params": "TINY"})
    assert "[[true]]" in caller.post(json.dumps(body).replace('"TINY"', "[1e-400]")).text


def test_no_message_causes_an_internal_error(caller):
    @settings(max_examples=150)
    @given(messages)
    @example({"jsonrpc": "2.0", "id": 1, "result": {}, "params": 1})
    def check(body):
        modern = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "query"}
        for response in (caller.post(json.dumps(body)), caller.post(json.dumps(body), modern)):
            assert response.status_code in {200, 202, 400, 404}
            assert '"code":-32603' not in response.text

    check()
