import os
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.deployment import GATEPOST, Gateway, clean_environment, gatepost


class Machine:
    """Where someone runs Gatepost with no control database configured."""

    def __init__(self, folder, data_dir):
        self.folder = folder
        self.data_dir = data_dir
        self.pid_file = data_dir / "postgres/postmaster.pid"
        self.environment = clean_environment(GATEPOST_DATA_DIR=data_dir)
        self.gateways = []

    @property
    def postgres_pid(self):
        return int(self.pid_file.read_text().split()[0])

    def serve(self, *options):
        self.gateways.append(Gateway([*GATEPOST, "serve", *options], self.environment, self.folder))
        return self.gateways[-1]

    def cli(self, *arguments, check=True):
        return gatepost(*arguments, environment=self.environment, folder=self.folder, check=check)

    def launch(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*GATEPOST, *arguments], env=self.environment, cwd=self.folder, **pipes)


@pytest.fixture
def machine(tmp_path, request):
    machine = Machine(tmp_path, tmp_path / getattr(request, "param", "data"))
    yield machine
    for gateway in machine.gateways:
        gateway.stop()
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(machine.postgres_pid, signal.SIGQUIT)
