import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests.support import gate
from tests.support.client import message
from tests.support.deployment import GATEPOST, clean_environment
from tests.support.postgres import PASSWORD
from tests.support.streams import cancellation, tool_result

DELETE = "delete from gate"


@pytest.fixture
def database(cluster):
    return cluster.database(gate.SCRIPT)


def call(tool, **arguments):
    return message("tools/call", name=tool, arguments=arguments)


def start(folder, **variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*GATEPOST, "stdio"], cwd=folder, env=clean_environment(**variables), text=True, **pipes)


def official(folder, era, variables, **options):
    command, *arguments = *GATEPOST, "stdio"
    server = StdioServerParameters(command=command, args=arguments, cwd=folder, env=clean_environment(**variables))
    return Client(server, mode=era, **options)


async def test_the_official_client_reads(database, era, tmp_path):
    async with official(tmp_path, era, {"DATABASE_URL": database.url}) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["whoami", "query", "describe_schema"]
        result = await client.call_tool("query", {"statement": gate.STATEMENT})
        assert json.loads(result.content[0].text)["rows"] == [[1]]
        assert "gate: id integer" in (await client.read_resource("pg://schema")).contents[0].text


async def test_a_write_is_previewed_agreed_to_and_committed_once(database, era, tmp_path):
    asked = []

    async def agree(_context, params):
        asked.append(params.message)
        return ElicitResult(action="accept")

    variables = {"DATABASE_URL": database.url, "DANGEROUSLY_ALLOW_WRITE_OPS": "1"}
    async with official(tmp_path, era, variables, elicitation_callback=agree) as client:
        arguments = {"statement": "insert into gate values (2)"}
        preview = json.loads((await client.call_tool("execute", arguments)).content[0].text)
        assert (preview["committed"], database.value("select count(*) from gate")) == (False, 1)
        for _ in range(2):
            result = await client.call_tool("execute", arguments | {"confirm": preview["confirm"]})
            assert json.loads(result.content[0].text) == {"rows_affected": 1, "committed": True}
        assert (await client.call_tool("query", {"statement": DELETE})).is_error
    assert (len(asked), database.value("select count(*) from gate")) == (1, 2)


def test_stdout_is_only_protocol_and_a_superuser_only_reads(database, tmp_path):
    requests = [
        call("query", statement="select current_user, has_table_privilege('gate', 'delete')"),
        call("query", statement="select pg_read_file('PG_VERSION')"),
        call("query", statement="select rolpassword from pg_authid"),
        call("query", statement="select rolpassword from pg_roles join pg_shadow on usename = rolname"),
        call("query", statement=DELETE, allow_write_ops=True),
        call("execute", statement=DELETE),
    ]
    with start(tmp_path, DATABASE_URL=database.url) as server:
        output, log = server.communicate("not json\n\n" + "\n".join(map(json.dumps, requests)))
    replies = {reply["id"]: reply for reply in map(json.loads, output.splitlines())}
    assert replies.pop(None)["error"]["code"] == -32700
    who, *refused = (replies[request["id"]] for request in requests)
    assert tool_result(who)["rows"] == [["pg_read_all_data", False]]
    assert all("error" in reply or reply["result"]["isError"] for reply in refused)
    assert (server.returncode, database.value("select count(*) from gate")) == (0, 1)
    assert PASSWORD not in log


def test_a_member_of_a_superuser_role_can_read(database, tmp_path):
    login = database.new_role("grant postgres to {role}")
    with start(tmp_path, DATABASE_URL=login.url) as server:
        output, log = server.communicate(json.dumps(call("query", statement=gate.STATEMENT)))
    assert output, log
    assert tool_result(json.loads(output))["rows"] == [[1]]


def test_a_cancelled_call_or_a_killed_server_stops_the_query(database, tmp_path):
    request = call("query", statement=gate.STATEMENT)
    with gate.Gate(database) as closed, start(tmp_path, DATABASE_URL=database.url) as server:
        try:
            for sent, waiting in [(request, 1), (cancellation(request), 0), (request | {"id": "again"}, 1)]:
                print(json.dumps(sent), file=server.stdin, flush=True)
                closed.wait_for(waiting)
        finally:
            server.kill()
        closed.wait_for(0)


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("", "DATABASE_URL is not set"),
        ("${env:DATABASE_URL}", "cannot be read"),
        ("postgresql://postgres:hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
    ],
)
def test_a_bad_url_gives_one_line_on_stderr(cluster, tmp_path, url, reason):
    with start(tmp_path, DATABASE_URL=url.replace("{port}", str(cluster.port))) as server:
        output, log = server.communicate("")
    [line] = log.splitlines()
    assert (server.returncode, output) == (1, "")
    assert reason in line
    assert "hunter2" not in line
