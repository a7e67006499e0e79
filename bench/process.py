"""Child processes: running them, and measuring what they use."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from app.core.errors import Failure

TOOLS = Path(__file__).parents[1] / ".tools"
_PATH = os.pathsep.join(map(str, [TOOLS / "bin", TOOLS / "node_modules/.bin", os.environ["PATH"]]))
_WAIT_SECONDS = 60

Command = Sequence[str | int | Path]


class BenchError(Exception):
    """The run cannot give figures that deserve trust."""


@contextmanager
def as_program() -> Iterator[None]:
    """A failure ends it with one line, and SIGTERM unwinds it, so that its servers are stopped."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        yield
    except (BenchError, Failure) as error:
        sys.exit(str(error))


class Usage:
    """What a process and its descendants use."""

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def cpu_seconds(self) -> float:
        # The first four are user and system time, of the process and of its children that have ended.
        return self._total(lambda process: sum(process.cpu_times()[:4]))

    def resident_bytes(self) -> float:
        return self._total(lambda process: process.memory_info().rss)

    def _total(self, measure: Callable[[psutil.Process], float]) -> float:
        parent, total = psutil.Process(self.pid), 0.0
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total


def run(command: Command, variables: Mapping[str, str] = {}, **options: Any) -> str:
    """What the command printed."""
    done = subprocess.run(_argv(command), env=_environment(variables), capture_output=True, text=True, **options)
    if done.returncode:
        raise BenchError(f"{' '.join(map(str, command[:5]))} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout).strip()


@contextmanager
def serving(
    command: Command, log: Path, is_ready: Callable[[], bool], variables: Mapping[str, str] = {}, **options: Any
) -> Iterator[Usage]:
    with log.open("a") as output:
        process = subprocess.Popen(
            _argv(command),
            env=_environment(variables),
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # So that on Ctrl-C the servers stop before their database does.
            **options,
        )
    try:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{log.stem} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield Usage(process.pid)
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(_WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _argv(command: Command) -> list[str]:
    program, *arguments = map(str, command)
    if not (path := shutil.which(program, path=_PATH)):
        raise BenchError(f"{program} is not installed. scripts/bench installs it.")
    return [path, *arguments]


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Little is inherited, so that no setting in the shell can point a server at another database."""
    return {"PATH": _PATH, **variables}
