"""An upstream made with the official SDK. `/legacy` is the same server, refusing the 2026 protocol."""

import asyncio
import base64
import sys
from collections import Counter

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

server = MCPServer("test", log_level="ERROR")
counts = Counter()


class Name(BaseModel):
    name: str


@server.tool()
def headers(context: Context) -> dict[str, str]:
    return dict(context.headers)


@server.tool()
def count(key: str) -> int:
    return counts[key]


@server.tool()
async def wait(key: str, context: Context) -> str:
    counts[f"started {key}"] += 1
    try:
        await context.report_progress(1, 2, "half")
        await asyncio.sleep(60)
    finally:
        counts[f"ended {key}"] += 1


@server.tool()
async def greet(key: str, context: Context) -> str | types.InputRequiredResult:
    """Asks twice."""
    if context.protocol_version < "2026":
        counts[key] += 1
        names = [(await context.elicit("Name?", Name)).data.name for _ in range(2)]
    else:
        names = context.request_state.split() if context.request_state else []
        names += [answer.content["name"] for answer in (context.input_responses or {}).values()]
        counts[key] += not names
        if len(names) < 2:
            form = types.ElicitRequestFormParams(message="Name?", requested_schema=Name.model_json_schema())
            questions = {"name": types.ElicitRequest(params=form)}
            return types.InputRequiredResult(input_requests=questions, request_state=" ".join(names) or None)
    await context.report_progress(1)
    return " and ".join(names)


@server.tool()
def large(size: int) -> types.CallToolResult:
    data = base64.b64encode(bytes(size)).decode()
    return types.CallToolResult(content=[types.AudioContent(type="audio", data=data, mime_type="audio/wav")])


@server.tool()
def grow(name: str) -> str:
    server.add_tool(lambda: "new", name)
    return name


app = server.streamable_http_app()


async def either_era(scope, receive, send):
    if scope.get("path") == "/legacy":
        if dict(scope["headers"]).get(b"mcp-protocol-version", b"") > b"2026":
            return await PlainTextResponse("Unsupported version", 400)(scope, receive, send)
        scope["path"] = "/mcp"
    return await app(scope, receive, send)


if __name__ == "__main__":
    uvicorn.run(either_era, port=int(sys.argv[1]), log_level="critical")
