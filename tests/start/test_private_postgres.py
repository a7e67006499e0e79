import json
import os
import re
import signal
import socket
import subprocess

import pytest

from tests.support.client import Caller, message
from tests.support.streams import tool_result
from tests.support.tools import eventually, require

COUNT = "select count(*) from listings"


def test_the_demo_works_as_printed_and_outlives_every_kind_of_stop(machine):
    require("curl")
    gateway = machine.serve("--demo")
    printed = gateway.log.read_text()
    realty, shop = (Caller(gateway.mcp_url, token) for token in re.findall(r"demo-\w+ +(gp_\S+)", printed))
    listings = realty.rows(COUNT)

    entry = {"url": gateway.mcp_url, "headers": {"Authorization": "Bearer ${env:MCP_TOKEN}"}}
    assert json.loads(re.search(r"(?ms)^\{$.*?^\}$", printed)[0]) == {"mcpServers": {"gatepost": entry}}
    reply = subprocess.check_output(re.search(r"(?m)^curl .*", printed)[0], shell=True)
    assert tool_result(json.loads(reply))["row_count"] == 3
    assert shop.fail("query", statement=COUNT)["sqlstate"] == "42P01"
    [own], [other] = (caller.rows("select current_user, current_database()") for caller in (realty, shop))
    assert not set(own) & set(other)

    # The gateway is killed, and finds its PostgreSQL still running.
    gateway.kill()
    gateway.start()
    assert realty.rows(COUNT) == listings

    # PostgreSQL is killed, and the gateway starts it again.
    killed = machine.postgres_pid
    os.kill(killed, signal.SIGKILL)
    eventually(lambda: "control database is back" in gateway.log.read_text(), 60)
    eventually(lambda: realty.post(message("tools/list")).is_success)
    assert eventually(lambda: realty.attempt("query", statement=COUNT).get("rows")) == listings
    assert machine.postgres_pid != killed

    # An orderly stop leaves nothing running, and a command needs no gateway.
    assert gateway.stop() == 0
    assert not machine.pid_file.exists()
    assert machine.cli("audit", "--tenant", "demo-realty").stdout.count(COUNT) >= 3


@pytest.mark.parametrize("machine", [f"a folder, with Zoë's spaces/{'long' * 25}"], indirect=True, ids=["awkward path"])
def test_concurrent_first_commands_share_one_private_server(machine):
    for command in [machine.launch("tenant", "add", name) for name in "abc"]:
        _, messages = command.communicate()
        assert command.returncode == 0, messages
    assert not machine.pid_file.exists()

    gateway = machine.serve()
    assert re.findall(r'"name":"(\w)"', machine.cli("tenant", "list", "--json").stdout) == ["a", "b", "c"]
    assert machine.data_dir.stat().st_mode & 0o077 == 0
    listen_address = machine.pid_file.read_text().splitlines()[5]
    assert listen_address == ""
    with pytest.raises(OSError, match=r"refused|timed out|assign"):
        socket.create_connection(("127.0.0.2", gateway.port), timeout=1)


def test_a_lock_file_that_names_another_live_process_does_not_block_the_start(machine):
    assert "private PostgreSQL is being created" in machine.cli("tenant", "add", "acme").stderr
    owner = machine.pid_file.parent.stat().st_uid
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=owner) as unrelated:
        machine.pid_file.write_text(f"{unrelated.pid}\n")
        os.chown(machine.pid_file, owner, -1)
        assert "acme" in machine.cli("tenant", "list").stdout
        assert unrelated.poll() is None
