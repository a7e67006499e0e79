"""Small things that many tests need."""

import asyncio
import os
import shutil
import socket
import threading
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


def run(coroutine):
    """Run a coroutine from any test, whether or not that test has an event loop of its own."""
    return asyncio.run_coroutine_threadsafe(coroutine, _loop).result()


def eventually(condition, seconds=10):
    """The first truthy value of `condition()`. Fails the test if there is none in time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def tool_path():
    """PATH, with what scripts/install-tools installed in front."""
    return os.pathsep.join(map(str, [TOOLS / "bin", TOOLS / "node_modules/.bin", os.environ["PATH"], "/usr/sbin"]))


def require(program):
    """The path of an outside program. A missing one fails the test in CI, and skips it elsewhere."""
    path = shutil.which(program, path=tool_path())
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{program} is not installed: run scripts/install-tools")
    return path
