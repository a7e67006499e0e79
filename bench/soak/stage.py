"""Two replicas and two PostgreSQL servers, and the ways to restart them."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from app.server.private_postgres import find_binaries
from bench import postgres
from bench.operated import Operated
from bench.process import BenchError, free_port, run
from bench.servers.base import Site
from bench.soak.agent import contents
from bench.soak.ledger import TENANTS

NOISY = "noisy"
_DOWN_SECONDS = 1


class Stage:
    """The first replica is never restarted, so its memory tells the whole run's story."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.control, self.data = (self._postgres(folder / name, stack) for name in ("control", "data"))
        self.lasting = Operated(Site(folder, self.control, stack, workers=1))
        self.tokens = self.lasting.add_full_tenants(self.data, {name: contents(name) for name in TENANTS})
        [self.noisy_token] = self.lasting.add_full_tenants(self.data, {NOISY: contents(NOISY)}).values()
        self.lasting.cli("tenant", "set", NOISY, "--actor-rate", "600", "--tenant-rate", "6000")
        self.ports = self.lasting.port, free_port()
        self._second_stack = stack.enter_context(ExitStack())
        self._start_second()

    def replicas(self) -> list[psutil.Process]:
        return [psutil.Process(usage.pid) for usage in (self.lasting.usage, self._second)]

    def restarts(self) -> dict[str, Callable[[], None]]:
        return {
            "replica, SIGTERM": partial(self._restart_second, signal.SIGTERM),
            "control database, crash": partial(self._restart_postgres, "control", "immediate"),
            "tenant database, clean stop": partial(self._restart_postgres, "data", "fast"),
            "replica, SIGKILL": partial(self._restart_second, signal.SIGKILL),
            "control database, clean stop": partial(self._restart_postgres, "control", "fast"),
            "tenant database, crash": partial(self._restart_postgres, "data", "immediate"),
        }

    def _postgres(self, folder: Path, stack: ExitStack) -> postgres.Postgres:
        self.folder.chmod(0o711)  # Under root, PostgreSQL runs as another user.
        folder.mkdir(mode=0o700)
        server = stack.enter_context(postgres.start(folder))
        stack.callback(_stop, folder)  # After a restart it is no longer the process that `start` knows.
        return server

    def _start_second(self) -> None:
        self._second = self._second_stack.enter_context(self.lasting.replica(self.ports[1]))

    def _restart_second(self, how: signal.Signals) -> None:
        process = psutil.Process(self._second.pid)
        process.send_signal(how)
        process.wait(60)
        self._second_stack.close()
        self._start_second()

    def _restart_postgres(self, name: str, mode: str) -> None:
        _pg_ctl(self.folder / name, "stop", "--mode", mode)
        time.sleep(_DOWN_SECONDS)
        _pg_ctl(self.folder / name, "restart", "--log", "restarted.log")  # Unlike `start`, this keeps its options.


def _stop(folder: Path) -> None:
    with suppress(BenchError):  # The run was interrupted while it was down.
        _pg_ctl(folder, "stop")


def _pg_ctl(folder: Path, *arguments: str) -> None:
    user: dict[str, Any] = {"user": folder.owner(), "extra_groups": []} if os.geteuid() == 0 else {}
    run([find_binaries() / "pg_ctl", "-D", folder / "postgres", *arguments], cwd=folder, **user)
