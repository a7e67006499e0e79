"""Each way of installing gives a demo that works. These tests reach the package index."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.client import Caller
from tests.support.deployment import Gateway, clean_environment
from tests.support.tools import ROOT, require, tool_path

pytestmark = pytest.mark.timeout(300)


def shell(*command, cwd):
    done = subprocess.run(command, cwd=cwd, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """A copy of the working tree without what git ignores, as a fresh clone would be."""
    copy = tmp_path / "a checkout"
    listed = shell(require("git"), "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


def wheel(checkout):
    # uv builds the wheel from the source distribution, so a file that either leaves out shows.
    shell(require("uv"), "build", "--python", sys.executable, "--out-dir", checkout.parent / "dist", cwd=checkout)
    [built] = checkout.parent.glob("dist/*.whl")
    return built


def git_url(checkout):
    git = [require("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Copy the working tree"]):
        shell(*git, *arguments, cwd=checkout)
    return f"git+{checkout.as_uri()}"


def check_demo(command, folder):
    environment = clean_environment(GATEPOST_DATA_DIR=folder / "data", PATH=tool_path())
    del environment["PYTHONPATH"]
    gateway = Gateway(command, environment, folder)
    try:
        printed = gateway.log.read_text()
        tokens = dict(re.findall(r"(demo-\w+) +(gp_\S+)", printed))
        realty, shop = (Caller(gateway.mcp_url, tokens[name]) for name in ("demo-realty", "demo-shop"))
        assert realty.rows("select exists(table listings)") == shop.rows("select exists(table orders)") == [[True]]
        assert shop.fail("query", statement="table listings")["sqlstate"] == "42P01"

        require("curl")
        [curl] = re.findall(r"^curl .*", printed, re.MULTILINE)
        reply = json.loads(shell("sh", "-c", curl, cwd=folder))
        assert json.loads(reply["result"]["content"][0]["text"])["row_count"] == 3
    finally:
        status = gateway.stop()
    assert status == 0


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_package_runs_the_demo_without_its_checkout(package, checkout, tmp_path):
    uv, source = require("uv"), package(checkout)
    shutil.copy(checkout / "constraints.txt", tmp_path)
    shell(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    shell(uv, "pip", "install", "--python", "venv", "--constraint", "constraints.txt", source, cwd=tmp_path)
    shutil.rmtree(checkout)

    installed = tmp_path.glob("venv/lib/*/site-packages/app/**/*")
    assert {file.name for file in ROOT.glob("app/**/*.*") if file.suffix != ".pyc"} <= {file.name for file in installed}
    check_demo([tmp_path / "venv/bin/gatepost", "serve", "--demo"], tmp_path)


def test_the_demo_script_sets_up_a_fresh_checkout_once(checkout, tmp_path):
    for folder, should_install in ((tmp_path / "first", True), (tmp_path / "second", False)):
        folder.mkdir()
        check_demo([checkout / "scripts/demo"], folder)
        [log] = folder.glob("gateway-*.log")
        assert ("Installing Gatepost" in log.read_text()) == should_install
