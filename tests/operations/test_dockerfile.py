"""Follows the Dockerfile's own instructions with no container engine: in a new folder and a bare environment."""

import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.support.deployment import Gateway
from tests.support.tools import ROOT


def instructions():
    found = defaultdict(list)
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        name, _, rest = line.partition(" ")
        found[name].append(rest)
    return found


def copied():
    """Each path that the build takes from the checkout, and where it goes."""
    lines = [line.split() for line in instructions()["COPY"] if not line.startswith("--from")]
    return [(source, target) for *sources, target in lines for source in sources]


def test_the_build_context_holds_what_is_copied_and_nothing_else():
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == {source for source, _ in copied()}


@pytest.mark.skipif(not os.environ.get("CI"), reason="it downloads every dependency: set CI=1 to run it")
@pytest.mark.timeout(300)
def test_its_install_start_and_health_commands_work(own_deployment, tmp_path):
    steps, source, venv = instructions(), tmp_path / "src", tmp_path / "venv"
    source.mkdir()
    for name, target in copied():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
    # The image's `python` has pip and none of this project's packages.
    base = tmp_path / "base"
    subprocess.run([sys.executable, "-m", "venv", base], check=True)
    building = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    for command in steps["RUN"]:
        script = command.replace(" /venv", f" {venv}")
        subprocess.run(script, shell=True, check=True, cwd=source, env=building | {"PATH": f"{base}/bin:{os.defpath}"})
    shutil.rmtree(source)

    environment = {
        "PATH": f"{venv}/bin",
        "GATEPOST_DATABASE_URL": own_deployment.cluster.database().url,
        "GATEPOST_SECRET_KEY": own_deployment.secret_key,
    }
    start = [*json.loads(steps["ENTRYPOINT"][0]), *json.loads(steps["CMD"][0].replace("0.0.0.0", "127.0.0.1"))]
    port_at = start.index("--port")
    _, port = start.pop(port_at), start.pop(port_at)
    gateway = Gateway(start, environment, tmp_path)
    own_deployment.gateways.append(gateway)
    health = json.loads(steps["HEALTHCHECK"][0].partition("CMD")[2].replace(port, str(gateway.port)))
    assert steps["EXPOSE"] == [port]
    assert subprocess.run(health, env=environment).returncode == 0

    def gatepost(*arguments):
        options = {"env": environment, "cwd": tmp_path, "text": True}
        return subprocess.check_output(["gatepost", *arguments], **options).strip()

    gatepost("tenant", "add", "acme")
    token = gatepost("token", "create", "acme", "ann")
    assert "as ann of acme" in gatepost("doctor", "--url", gateway.url, "--token", token)
    assert gateway.stop() == 0
