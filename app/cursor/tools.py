"""The five tools, with the names, arguments and results that cursor-mcp's users know."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from itertools import count
from typing import Annotated, Any

import orjson
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field

from app.core.codec import Json, dumps
from app.core.errors import Failure
from app.cursor.chats import Chat, Mode
from app.cursor.runner import Runner
from app.cursor.transcript import Report

_WORD = r"^[A-Za-z0-9][!-~]*$"  # It cannot start with a hyphen, and so cannot become a flag.
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MODEL_ROW = re.compile(r"^\s*(\S+) - (.+?)\s*$", re.MULTILINE)
_READS = ToolAnnotations(read_only_hint=True)
_ACTS = ToolAnnotations(destructive_hint=True, open_world_hint=True)

Prompt = Annotated[str, Field(min_length=1, max_length=100_000, description="What the agent should do or answer.")]
Model = Annotated[str, Field(pattern=_WORD, max_length=200, description="An id from cursor_models, or auto.")]
Seconds = Annotated[int, Field(ge=10, le=3600, description="The run is stopped after this long.")]
Request = Context[Any, Any]


def make_server(runner: Runner, actor_of: Callable[[Request], str]) -> MCPServer[Any]:
    server = MCPServer[Any]("gatepost-cursor", version=version("gatepost"), log_level=None)

    async def run(context: Request, chat: Chat, prompt: str, seconds: int) -> CallToolResult:
        steps = count(1)
        report = await runner.run(
            actor_of(context), chat, prompt, seconds, lambda text: context.report_progress(next(steps), message=text)
        )
        return _result(report.model_dump(), is_error=report.is_error)

    @server.tool(annotations=_ACTS)
    async def cursor_agent(
        context: Request,
        prompt: Prompt,
        model: Model = "auto",
        mode: Annotated[Mode, Field(description="agent may change files. plan and ask must not.")] = "agent",
        workspace: Annotated[str | None, Field(description="The folder to work in. Default: the server's.")] = None,
        timeout_seconds: Seconds = 600,
    ) -> Annotated[CallToolResult, Report]:
        """Give Cursor's agent a prompt in a new chat. Returns its answer and the files that changed."""
        with _failures_as_results():
            chat = Chat(mode=mode, workspace=runner.place.workspace(workspace), model=model, prompt=prompt[:200])
            return await run(context, chat, prompt, timeout_seconds)

    @server.tool(annotations=_ACTS)
    async def cursor_reply(
        context: Request,
        prompt: Prompt,
        session_id: Annotated[str, Field(pattern=_WORD, max_length=200, description="From an earlier run.")],
        model: Model | None = None,
        timeout_seconds: Seconds = 600,
    ) -> Annotated[CallToolResult, Report]:
        """Continue one of your chats, in its own mode and workspace, and by default with its model."""
        with _failures_as_results():
            chat = runner.chats(actor_of(context)).get(session_id)
            chat.model, chat.workspace = model or chat.model, runner.place.workspace(str(chat.workspace))
            return await run(context, chat, prompt, timeout_seconds)

    @server.tool(annotations=_READS)
    async def cursor_models(context: Request) -> CallToolResult:
        """List the model ids that the installed Cursor CLI offers."""
        with _failures_as_results():
            listed = _COLOURS.sub("", await runner.question(actor_of(context), "models"))
        if rows := _MODEL_ROW.findall(listed):
            return _result({"models": [{"id": model, "label": label} for model, label in rows]})
        raise ToolError(f"cursor-agent listed no models. Call cursor_health. It said: {listed[:1000]}")

    @server.tool(annotations=_READS)
    async def cursor_sessions(context: Request) -> CallToolResult:
        """List your latest chats, which cursor_reply can continue."""
        return _result(
            {"sessions": [chat.model_dump(mode="json") for chat in runner.chats(actor_of(context)).latest()]}
        )

    @server.tool(annotations=_READS)
    async def cursor_health(context: Request) -> CallToolResult:
        """Check that the Cursor CLI is installed and signed in, and say how to fix what is not."""
        health = await _health(runner, actor_of(context))
        return _result(health, is_error=bool(health["problems"]))

    return server


async def _health(runner: Runner, actor: str) -> Json:
    installed, is_signed_in, problems = None, False, []
    try:
        installed = await runner.question(actor, "--version")
        status = orjson.loads(await runner.question(actor, "status", "--format", "json"))
        if not (is_signed_in := isinstance(status, dict) and status.get("isAuthenticated") is True):
            problems.append(
                "cursor-agent is not signed in. Set CURSOR_API_KEY or, for stdio, run `cursor-agent login`."
            )
    except Failure as failure:
        problems.append(str(failure))
    except ValueError:
        problems.append("`cursor-agent status --format json` did not print JSON. Run `cursor-agent update`.")
    return {
        "healthy": not problems,
        "problems": problems,
        "version": installed,
        "authenticated": is_signed_in,
        "auto_approve": runner.settings.allow_yolo,
        "sandbox": runner.settings.sandbox,
        "isolated": runner.place.is_isolated,
        "max_concurrency": runner.settings.max_concurrency,
    }


def _result(value: Json, *, is_error: bool = False) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=dumps(value))], structured_content=value, is_error=is_error)


@contextmanager
def _failures_as_results() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise ToolError(str(failure)) from None
