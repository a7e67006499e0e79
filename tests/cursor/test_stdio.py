import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from app.core.model import UPSTREAM_BYTES
from app.cursor.chats import Chat
from app.cursor.places import OwnMachine
from app.cursor.runner import Runner
from app.cursor.settings import CursorSettings
from app.cursor.tools import make_server
from tests.support.tools import eventually


@pytest.fixture
def runner(environment, monkeypatch, tmp_path):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    settings = CursorSettings.load()
    return Runner(settings, OwnMachine(settings.state_dir))


@pytest.fixture
async def client(runner):
    async with Client(make_server(runner, lambda _: "")) as client:
        yield client


async def report(client, prompt, tool="cursor_agent", **arguments):
    result = await client.call_tool(tool, {"prompt": prompt, **arguments})
    assert result.is_error == result.structured_content["is_error"]
    return result.structured_content


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


class Watcher:
    def __init__(self):
        self.messages, self.pids, self.is_hanging = [], [], asyncio.Event()

    async def __call__(self, *report):
        self.messages.append(report[-1])
        if report[-1].startswith("pids"):
            self.pids = report[-1].split()[1:]
            self.is_hanging.set()

    async def all_gone(self):
        assert len(self.pids) == 3
        await asyncio.to_thread(eventually, lambda: not any(map(is_alive, self.pids)))


async def test_a_run_reports_events_and_what_really_changed(client, tmp_path):
    (tmp_path / ".env").write_text("CURSOR_ALLOW_YOLO=true")
    prompt, watcher = "--force\nedit a\npropose b\nshell c\nnoise 33000000\n" + "é" * 90_000, Watcher()
    result = await client.call_tool("cursor_agent", {"prompt": prompt, "model": "new-model"}, progress_callback=watcher)
    done = result.structured_content
    seen = json.loads(done["result"][: done["result"].index(', "prompt"')] + "}")
    assert seen["arguments"][4:] == ["--model", "new-model", "--workspace", str(tmp_path)]
    assert (done["files_changed"], done["files_proposed"]) == ([f"{tmp_path}/a", f"{tmp_path}/c"], [f"{tmp_path}/b"])
    assert (done["is_error"], done["model"], done["tool_calls"], done["noise_lines"]) == (False, "Swift 9", 2, 3)
    assert watcher.messages[:3] == ["Started with Swift 9", "Thinking", "edit started a"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("cursor_agent", {"model": "--force"}),
        ("cursor_agent", {"workspace": "--force"}),
        ("cursor_agent", {"timeout_seconds": 9}),
        ("cursor_reply", {"session_id": "-f"}),
        ("cursor_reply", {"session_id": "unknown"}),
    ],
)
async def test_a_bad_argument_starts_nothing(client, tmp_path, tool, arguments):
    assert (await client.call_tool(tool, {"prompt": "shell ran", **arguments})).is_error
    assert not (tmp_path / "ran").exists()


async def test_a_reply_keeps_its_mode_and_workspace_and_may_change_nothing(client, tmp_path):
    (tmp_path / "project").mkdir()
    first = await report(client, "hello", mode="ask", workspace="project")
    assert "GATEPOST_SECRET_KEY" not in first["result"]
    reply = await report(client, "shell sneaky", "cursor_reply", session_id=first["session_id"])
    assert f'"--mode", "ask", "--workspace", "{tmp_path}/project"' in reply["result"]
    assert (reply["is_error"], reply["files_changed"]) == (True, [f"{tmp_path}/project/sneaky"])
    assert first["session_id"] in (await client.call_tool("cursor_sessions", {})).content[0].text


async def test_a_missing_result_is_an_error_with_stderr(client):
    done = await report(client, "crash")
    assert done["is_error"]
    assert "code 1 and no result. Authentication required" in done["result"]


async def test_the_longest_result_fits_an_upstreams_default_size(client):
    result = await client.call_tool("cursor_agent", {"prompt": "ramble 600000"})
    assert "cut from 600,000" in result.structured_content["notices"][0]
    assert len(result.model_dump_json().encode()) < UPSTREAM_BYTES


async def test_runs_are_bounded_and_a_reader_is_not_blamed_for_a_writer(client):
    runs = await asyncio.gather(
        *(report(client, "time 0.3\nshell f") for _ in range(3)), report(client, "time 0.3", mode="ask")
    )
    assert not any(each["is_error"] for each in runs)
    spans = [json.loads(each["result"])["times"] for each in runs]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) <= 2


@pytest.mark.parametrize(("prompt", "status"), [("hang", "timeout"), ("outlive", "success")])
async def test_nothing_outlives_a_run(runner, tmp_path, prompt, status):
    watcher, chat = Watcher(), Chat(mode="agent", workspace=tmp_path, model="auto", prompt="")
    assert (await runner.run("", chat, prompt, 2, watcher)).status == status
    await watcher.all_gone()
    assert (tmp_path / "got-sigterm").exists()


@pytest.mark.parametrize("ending", ["cancel", "disconnect", "sigterm"])
async def test_nothing_outlives_a_cancellation_or_the_server(environment, tmp_path, ending):
    server = StdioServerParameters(command=sys.executable, args=["-m", "app", "cursor"], env=environment, cwd=tmp_path)
    watcher = Watcher()
    async with Client(server, mode="legacy") as client:
        call = asyncio.create_task(client.call_tool("cursor_agent", {"prompt": "hang"}, progress_callback=watcher))
        await watcher.is_hanging.wait()
        if ending == "cancel":
            call.cancel()
        elif ending == "sigterm":
            os.kill(int(Path(f"/proc/{watcher.pids[0]}/stat").read_text().split()[3]), 15)
        if ending != "disconnect":
            await watcher.all_gone()
    await asyncio.gather(call, return_exceptions=True)
    await watcher.all_gone()
    assert (tmp_path / "got-sigterm").exists()


async def test_models_and_health(client, monkeypatch):
    async def result(tool):
        return (await client.call_tool(tool, {})).structured_content

    assert (await result("cursor_models"))["models"][1] == {"id": "swift-9", "label": "Swift 9 - Fast"}
    assert "CURSOR_API_KEY" in (await result("cursor_health"))["problems"][0]
    monkeypatch.setenv("CURSOR_API_KEY", "key")
    assert (await result("cursor_health"))["healthy"]
    monkeypatch.setattr("app.cursor.runner._QUESTION_SECONDS", 0)
    assert "did not end within" in (await result("cursor_health"))["problems"][0]
    monkeypatch.setenv("PATH", "/nowhere")
    assert "Install the Cursor CLI" in (await result("cursor_health"))["problems"][0]


async def test_only_the_environment_turns_on_auto_approval(runner, monkeypatch):
    monkeypatch.setenv("CURSOR_ALLOW_YOLO", "true")
    monkeypatch.setenv("CURSOR_SANDBOX", "enabled")
    async with Client(make_server(Runner(CursorSettings.load(), runner.place), lambda _: "")) as client:
        assert '"--force", "--sandbox", "enabled"' in (await report(client, "hello"))["result"]
        assert "--force" not in (await report(client, "hello", mode="plan"))["result"]
