"""MCP over Streamable HTTP and over stdio."""
