"""An upstream that speaks the 2026 protocol, made with the official SDK: `python -m bench.servers.echo PORT`."""

import sys

import uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer[None]("echo", log_level="ERROR")


@server.tool()
async def echo(message: str) -> str:
    return f"Echo: {message}"


if __name__ == "__main__":
    uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="error")
