"""Against the protocol's reference server, which is written in TypeScript."""

import os
import subprocess
from pathlib import Path

import pytest
from mcp import types

from tests.support.tools import free_port, require, tool_path
from tests.support.upstreams import attach, listening


@pytest.fixture(scope="module")
def caller(deployment):
    port, tenant = free_port(), deployment.tenant()
    command = [require("node"), "--import", Path(__file__).with_name("loopback.mjs"), require("mcp-server-everything")]
    environment = os.environ | {"PORT": str(port), "PATH": tool_path()}
    with listening(port, [*command, "streamableHttp"], env=environment, stderr=subprocess.DEVNULL):
        attach(tenant, f"http://127.0.0.1:{port}/mcp", "all")
        yield tenant.caller("w", "writer")
    deployment.database.fetch("delete from upstream where tenant_id = $1", tenant.id)


async def test_every_kind_of_content_passes(caller, era):
    async with caller.official(era) as client:
        assert "all_echo" in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.call_tool("all_echo", {"message": "é\n"})).content[0].text == "Echo: é\n"
        assert "image" in [each.type for each in (await client.call_tool("all_get-tiny-image", {})).content]
        weather = await client.call_tool("all_get-structured-content", {"location": "Chicago"})
        assert "temperature" in weather.structured_content

        link = (await client.call_tool("all_get-resource-links", {"count": 1})).content[-1]
        assert link.uri.startswith("upstream://all/demo://")
        assert (await client.read_resource(link.uri)).contents[0].uri == link.uri
        listed = next(each for each in (await client.list_resources()).resources if "upstream:" in each.uri)
        assert (await client.read_resource(listed.uri)).contents[0].text

        assert "Oslo" in (await client.get_prompt("all_args-prompt", {"city": "Oslo"})).messages[0].content.text
        prompt = types.PromptReference(type="ref/prompt", name="all_completable-prompt")
        assert (await client.complete(prompt, {"name": "department", "value": "Eng"})).completion.values == [
            "Engineering"
        ]


async def test_progress_and_questions_pass(caller, era):
    reports = []

    async def hear(done, *_):
        reports.append(done)

    async def elicit(_context, _params):
        return types.ElicitResult(action="accept", content={"name": "Given"})

    async def sample(_context, _params):
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="Sampled"), model="none")

    async with caller.official(era, elicitation_callback=elicit, sampling_callback=sample) as client:
        await client.call_tool(
            "all_trigger-long-running-operation", {"duration": 0.3, "steps": 3}, progress_callback=hear
        )
        assert reports == [1, 2, 3]
        assert "Given" in str((await client.call_tool("all_trigger-elicitation-request", {})).content)
        assert "Sampled" in str((await client.call_tool("all_trigger-sampling-request", {"prompt": "p"})).content)
