import json
import subprocess

import pytest

from app.core.clients import configuration
from tests.support.client import http, message
from tests.support.streams import MODERN, Peer, tool_result
from tests.support.tools import require

HANDSHAKE_VERSIONS = ("2025-03-26", "2025-06-18", "2025-11-25")
QUERY = {"name": "query", "arguments": {"statement": "select body from note"}}
ROWS = [["Zoë 東京"]]


def initialize(caller, version):
    info = {"name": "editor", "version": "3"}
    return caller.post(message("initialize", protocolVersion=version, capabilities={}, clientInfo=info))


@pytest.mark.parametrize("version", HANDSHAKE_VERSIONS)
def test_a_handshake_and_a_query(caller, version):
    hello = initialize(caller, version)
    assert hello.json()["result"]["protocolVersion"] == version
    headers = {"mcp-session-id": hello.headers["mcp-session-id"], "accept": "application/json, text/event-stream"}

    accepted = caller.post({"jsonrpc": "2.0", "method": "notifications/initialized"}, headers)
    assert (accepted.status_code, accepted.content, accepted.headers.get("content-type")) == (202, b"", None)

    response = caller.post(message("tools/call", **QUERY), headers)
    assert response.headers["content-type"] == "application/json"
    assert tool_result(response.json())["rows"] == ROWS


def test_an_unknown_version_is_offered_the_latest_handshake(caller):
    assert initialize(caller, "2031-01-01").json()["result"]["protocolVersion"] == "2025-11-25"


@pytest.mark.parametrize("version", HANDSHAKE_VERSIONS)
def test_only_the_oldest_version_has_batches(caller, version):
    batch = [message("tools/call", **QUERY), message("nonsense"), {"jsonrpc": "2.0", "method": "notifications/x"}]
    response = caller.post(batch, {"mcp-protocol-version": version})
    if version == "2025-03-26":
        first, second = response.json()
        assert (tool_result(first)["rows"], second["id"], second["error"]["code"]) == (ROWS, batch[1]["id"], -32601)
    else:
        assert (response.status_code, response.json()["error"]["code"]) == (400, -32600)


def test_the_2026_protocol_needs_no_handshake(caller):
    peer = Peer(caller, MODERN)
    assert MODERN in peer.post(peer.request("server/discover")).json()["result"]["supportedVersions"]
    assert peer.post(peer.request("tools/list")).json()["result"]["cacheScope"] == "private"
    response = peer.post(peer.request("tools/call", **QUERY))
    assert tool_result(response.json())["rows"] == ROWS
    assert "mcp-session-id" not in response.headers


def test_a_2026_header_must_match_the_body(caller):
    headers = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": "whoami"}
    response = caller.post(Peer(caller, MODERN).request("tools/call", **QUERY), headers)
    assert response.status_code == 400
    assert "mcp-name" in response.json()["error"]["message"].lower()


def test_an_unknown_version_header_is_told_what_is_supported(caller):
    response = caller.post(message("tools/list"), {"mcp-protocol-version": "2031-01-01"})
    assert response.status_code == 400
    assert MODERN in response.json()["error"]["data"]["supported"]


async def test_the_official_client(tenant, caller, era):
    async with caller.official(era) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["whoami", "query", "describe_schema"]
        assert json.loads((await client.call_tool("whoami", {})).content[0].text)["tenant"] == tenant.name
        assert "note" in (await client.call_tool("describe_schema", {})).content[0].text
        assert json.loads((await client.call_tool(**QUERY)).content[0].text)["rows"] == ROWS
        assert (await client.call_tool("query", {"statement": "delete from note"})).is_error


@pytest.mark.parametrize("ending", ["", "/"])
def test_curl_needs_only_the_bearer_header(caller, ending):
    require("curl")
    line = configuration("curl", caller.url + ending, caller.token, "select body from note where body <> 'it''s'")
    assert tool_result(json.loads(subprocess.check_output(line, shell=True)))["rows"] == ROWS


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT"])
def test_other_methods_get_405(caller, method):
    response = http.request(method, caller.url, headers=caller.headers)
    assert (response.status_code, response.headers["allow"]) == (405, "POST")


def test_a_readers_tools_are_small_described_and_annotated(caller):
    response = caller.post(message("tools/list"))
    assert len(response.content) <= 2500
    for tool in response.json()["result"]["tools"]:
        assert tool["annotations"]["readOnlyHint"]
        assert all(parameter["description"] for parameter in tool["inputSchema"]["properties"].values())
