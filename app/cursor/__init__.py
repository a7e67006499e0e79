"""An MCP server of its own that runs Cursor's cursor-agent. It never runs inside the gateway."""
