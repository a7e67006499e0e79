"""The configuration that each MCP client needs."""

import json
import shlex
from typing import Literal

ClientName = Literal["cursor", "claude", "vscode", "curl"]

_PLACEHOLDERS = {
    "cursor": "${env:MCP_TOKEN}",
    "vscode": "${env:MCP_TOKEN}",
    "claude": "$MCP_TOKEN",
    "curl": "$MCP_TOKEN",
}


def configuration(client: ClientName, url: str, token: str | None = None, statement: str = "select 1") -> str:
    """Without a token, the configuration reads it from the variable MCP_TOKEN."""
    bearer = f"Bearer {token or _PLACEHOLDERS[client]}"
    entry = {"url": url, "headers": {"Authorization": bearer}}
    match client:
        case "cursor":
            return json.dumps({"mcpServers": {"gatepost": entry}}, indent=2)
        case "vscode":
            return json.dumps({"servers": {"gatepost": {"type": "http", **entry}}}, indent=2)
        case "claude":
            return f'claude mcp add --transport http gatepost {shlex.quote(url)} --header "Authorization: {bearer}"'
        case "curl":
            params = {"name": "query", "arguments": {"statement": statement}}
            body = json.dumps(
                {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, separators=(",", ":")
            )
            return f'curl -sS {shlex.quote(url)} -H "Authorization: {bearer}" -d {shlex.quote(body)}'
