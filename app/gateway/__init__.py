"""The MCP methods, and the one pipeline that every request passes through."""
