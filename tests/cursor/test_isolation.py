"""What a run can reach, in layouts where the runner's own folders lie inside ones that runs must see."""

import json
import shutil
from pathlib import Path

import pytest

from app.core.errors import Failure
from app.cursor.chats import Chat
from app.cursor.places import SharedMachine
from app.cursor.runner import Runner
from app.cursor.settings import CursorSettings
from tests.support.tools import require

MISSING = "No such file or directory"


@pytest.fixture
def top(tmp_path, monkeypatch):
    """It holds the CLI, the chats and the root, as /usr does in many images."""
    require("bwrap")
    shutil.copy(Path(__file__).with_name("cursor-agent"), tmp_path)
    monkeypatch.setenv("PATH", f".:{tmp_path}:/usr/bin:/bin")
    for name in ("state/chat", "root/mine/file", "root/neighbour/file", "root/tools/file", "beside"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


async def run(top, prompt):
    async def ignore(_):
        pass

    place = SharedMachine(top / "state", [top / "root"], [top / "root/tools"], use_bubblewrap=True)
    chat = Chat(mode="ask", workspace=top / "root/mine", model="auto", prompt="")
    return json.loads((await Runner(CursorSettings.load(), place).run("actor", chat, prompt, 30, ignore)).result)


async def test_chats_and_other_workspaces_stay_hidden(top):
    names = "state/chat", "root/neighbour/file", "root/mine/file", "root/tools/file", "beside"
    seen = await run(top, "\n".join(f"read {top / name}" for name in names) + "\ndescriptors")
    assert list(seen["tried"].values()) == [MISSING, MISSING, *names[2:]]
    assert seen["open folders"] == []


async def test_a_cli_in_the_operators_home_does_not_show_that_home(top, monkeypatch):
    monkeypatch.setenv("HOME", str(top))
    assert list((await run(top, f"read {top}/beside"))["tried"].values()) == [MISSING]


async def test_nothing_in_an_actors_home_runs_outside_the_sandbox(top):
    planted = Path((await run(top, "hello"))["environment"]["HOME"], "bwrap")
    planted.write_text(f"#!/bin/sh\ntouch {top}/escaped")
    planted.chmod(0o755)
    await run(top, "hello")
    assert not (top / "escaped").exists()


def test_a_state_folder_that_cannot_be_made_stops_the_start(top):
    with pytest.raises(Failure, match="CURSOR_STATE_DIR"):
        SharedMachine(top / "beside/state", [top / "root"], [], use_bubblewrap=True)
