import asyncio
import json
import subprocess

import pytest

from tests.support.client import http, message
from tests.support.deployment import GATEPOST
from tests.support.tools import eventually, free_port, require
from tests.support.upstreams import attach, listening


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def tenant(deployment, gateway, environment, root):
    require("bwrap")
    tenant, port = deployment.tenant(), free_port()
    options = ["--http", "--tenant", tenant.name, "--gateway", gateway.url, "--root", root, "--port", port]
    # The agent's proxy is not one to fetch the gateway's keys through. This one refuses all that it is asked.
    proxy = {
        "HTTP_PROXY": f"http://127.0.0.1:{port}",
        "http_proxy": f"http://127.0.0.1:{port}",
        "NO_PROXY": "",
        "no_proxy": "",
    }
    with listening(port, [*GATEPOST, "cursor", *options], env=environment | proxy):
        tenant.runner_url = f"http://127.0.0.1:{port}/mcp"
        assert "5 tools" in attach(tenant, tenant.runner_url, "cursor")[-1]
        yield tenant
    deployment.database.fetch("delete from upstream where tenant_id = $1", tenant.id)


@pytest.fixture
def caller(tenant):
    return tenant.caller("first", "writer")


def test_only_this_tenants_assertions_for_this_upstream_get_in(deployment, tenant, caller):
    assert http.post(tenant.runner_url, json=message("tools/list"), headers=caller.headers).status_code == 401
    other = deployment.tenant()
    assert "HTTP 401" in attach(other, tenant.runner_url, "cursor")[0]
    assert "HTTP 401" in attach(tenant, tenant.runner_url, "another")[0]
    deployment.database.fetch("delete from upstream where tenant_id = $1", other.id)


def test_a_run_sees_only_its_workspace(caller, root, tmp_path):
    (tmp_path / "secret").write_text("secret")
    for name in ("mine", "neighbour"):
        (root / name).mkdir()
        (root / name / "file").write_text(name)
    prompt = f"read file\nread {root}/neighbour/file\nread {tmp_path}/secret\nshell made"
    done = caller.call("cursor_cursor_agent", prompt=prompt, workspace="mine")
    seen = json.loads(done["result"])
    assert list(seen["tried"].values()) == ["mine", "No such file or directory", "No such file or directory"]
    assert not {"GATEPOST_SECRET_KEY", "OTHER_SECRET"} & seen["environment"].keys()
    assert "http_proxy" in seen["environment"]
    assert done["files_changed"] == [f"{root}/mine/made"]

    (root / "link").symlink_to(tmp_path)
    for workspace in ("link", "..", str(tmp_path), "/no/such"):
        assert "outside this runner's roots" in caller.fail("cursor_cursor_agent", prompt="hi", workspace=workspace)


@pytest.mark.parametrize("mode", ["plan", "ask"])
def test_plan_and_ask_cannot_write(caller, root, mode):
    done = caller.call("cursor_cursor_agent", prompt="shell forbidden", mode=mode)
    assert json.loads(done["result"])["tried"] == {"forbidden": "Read-only file system"}
    assert not (root / "forbidden").exists()


def test_a_chat_belongs_to_its_actor(tenant, caller):
    chat, other = caller.call("cursor_cursor_agent", prompt="hi")["session_id"], tenant.caller("second", "writer")
    assert caller.call("cursor_cursor_reply", prompt="more", session_id=chat)["session_id"] == chat
    assert "no chat of yours" in other.fail("cursor_cursor_reply", prompt="more", session_id=chat)
    assert other.call("cursor_cursor_sessions") == {"sessions": []}


async def test_a_cancellation_reaches_the_sandbox_with_its_grace(caller, root, era):
    (root / era).mkdir()
    is_hanging = asyncio.Event()

    async def hear(_done, _total, text):
        if text.startswith("pids"):
            is_hanging.set()

    async with caller.official(era) as client:
        arguments = {"prompt": "hang", "workspace": era}
        call = asyncio.create_task(client.call_tool("cursor_cursor_agent", arguments, progress_callback=hear))
        await is_hanging.wait()
        call.cancel()
        await asyncio.to_thread(eventually, (root / era / "got-sigterm").exists)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({"PATH": "/nowhere"}, "--container-is-boundary"), ({"CURSOR_SANDBOX": "on"}, "CURSOR_SANDBOX")],
)
def test_it_refuses_to_start_unsafely(gateway, environment, root, variables, cause):
    command = [*GATEPOST, "cursor", "--http", "--tenant", "t", "--gateway", gateway.url, "--root", root]
    done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=60)
    assert (done.returncode, cause in done.stderr) == (1, True)
