"""The configuration that each MCP client needs."""

import base64
import json
import shlex
from typing import Literal
from urllib.parse import urlencode

ClientName = Literal["cursor", "claude", "vscode", "curl"]

DEFAULT_URL = "http://127.0.0.1:8000"
_PLACEHOLDERS = {
    "cursor": "${env:MCP_TOKEN}",
    "vscode": "${env:MCP_TOKEN}",
    "claude": "$MCP_TOKEN",
    "curl": "$MCP_TOKEN",
}


def sign_in_configuration(client: ClientName, url: str) -> str:
    """For a gateway with OAuth, where the address is all that a client needs."""
    return _written(client, url, None)


def configuration(client: ClientName, url: str, token: str | None = None, statement: str = "select 1") -> str:
    """Without a token, the configuration reads it from the variable MCP_TOKEN."""
    return _written(client, url, f"Bearer {token or _PLACEHOLDERS[client]}", statement)


def cursor_link(url: str, token: str | None) -> str:
    """Opening it adds the server to Cursor."""
    config = base64.b64encode(json.dumps(_entry(url, token and f"Bearer {token}")).encode())
    return f"cursor://anysphere.cursor-deeplink/mcp/install?{urlencode({'name': 'gatepost', 'config': config})}"


def _entry(url: str, bearer: str | None) -> dict[str, object]:
    return {"url": url, "headers": {"Authorization": bearer}} if bearer else {"url": url}


def _written(client: ClientName, url: str, bearer: str | None, statement: str = "") -> str:
    entry, header = _entry(url, bearer), f' --header "Authorization: {bearer}"' if bearer else ""
    match client:
        case "cursor":
            return json.dumps({"mcpServers": {"gatepost": entry}}, indent=2)
        case "vscode":
            return json.dumps({"servers": {"gatepost": {"type": "http", **entry}}}, indent=2)
        case "claude":
            return f"claude mcp add --transport http gatepost {shlex.quote(url)}{header}"
        case "curl":
            params = {"name": "query", "arguments": {"statement": statement}}
            body = json.dumps(
                {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, separators=(",", ":")
            )
            return f'curl -sS {shlex.quote(url)} -H "Authorization: {bearer}" -d {shlex.quote(body)}'
