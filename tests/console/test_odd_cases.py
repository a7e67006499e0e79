import html
import re

import pytest

from app.console import tool_form
from app.core.codec import dumps
from app.core.model import Upstream
from app.store import upstreams
from tests.support.tools import eventually, free_port, run
from tests.support.web import Visitor

ODD_ARGUMENTS = {
    "confirm": {"type": "boolean"},
    "anything": {},
    "broken": {"enum": 5, "type": {"a": 1}, "anyOf": "x", "description": ["<b>"]},
    "names": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]},
    "version": {"enum": ["1", "2"]},
}


def problem(response):
    return html.unescape(re.search(r'role="alert">(.*?)</p>', response.text, re.DOTALL)[1])


def test_a_member_is_not_sent_to_the_command_line(gateway, team):
    admin = Visitor(gateway, team.callers["admin"].token)
    answers = [
        admin.post("/console/members", action="add", newcomer=f"reader.{team.tenant.name}@example.com", role="reader"),
        admin.post("/console/members", action="suspend", actor="gone"),
        admin.post("/console/approvals", action="deny", id="gone"),
        admin.post(f"/console/tasks/{team.task_id}", action="accept"),
        admin.get("/console/tasks/task_gone"),
        admin.get("/console/schema", table="gone"),
        admin.get("/console/tenants"),
    ]
    team.tenant.set(tasks=False)
    eventually(lambda: "Tasks are off" in admin.text("/console/tasks"), 2)
    for answer in [*answers, admin.get(f"/console/tasks/{team.task_id}")]:
        assert not re.search(r"gatepost |_tasks?\b|describe_schema", problem(answer))
        assert "Sign out" in answer.text


def test_an_unknown_path_gets_a_page_only_in_a_browser(gateway):
    http = Visitor(gateway).http
    page = http.get("/console/nowhere", headers={"accept": "text/html"})
    assert (page.status_code, problem(page)) == (404, "There is no page here.")
    assert http.get("/nowhere").text == "Not Found"


def test_a_database_that_is_down_leaves_the_schema_page_standing(deployment, gateway, team):
    name = team.tenant.database.value("select current_database()")
    deployment.database.execute(f'alter database "{name}" allow_connections false')
    deployment.database.execute(f"select pg_terminate_backend(pid) from pg_stat_activity where datname = '{name}'")
    page = Visitor(gateway, team.callers["reader"].token).get("/console/schema")
    assert page.status_code == 503
    assert "The tables cannot be listed" in page.text


def test_many_members_come_a_page_at_a_time(deployment, gateway, team):
    deployment.database.execute(
        f"""insert into member (tenant_id, actor, role, is_agent)
            select '{team.tenant.id}', 'bot' || n, 'reader', true from generate_series(100, 159) n"""
    )
    admin = Visitor(gateway, team.callers["admin"].token)
    assert "51 to 63 of 63" in admin.text("/console/members", **{"from": 9999})
    assert "It lasts up to 90 days" in admin.post("/console/members", action="token", actor="bot159").text
    found = admin.text("/console/members", search="BOT159")
    assert "bot158" not in found
    assert re.findall(r'"Scopes">(.*?)<', found) == ["db:read, packs, tasks"]
    saved = admin.post("/console/members?search=bot159", action="suspend", actor="bot159")
    assert saved.headers["location"] == "/console/members?search=bot159&done=saved"


def test_an_upstreams_odd_schema_still_makes_a_form(gateway, team):
    tool = {"name": "odd", "inputSchema": {"type": "object", "properties": ODD_ARGUMENTS}}
    catalog = {"version": "2025-11-25", "tools": [tool], "prompts": [], "resources": [], "resourceTemplates": []}
    catalog |= {"left_out": [], "has_resources": False, "completes": False}
    upstream = Upstream("up", f"http://127.0.0.1:{free_port()}/", catalog=dumps(catalog))
    run(upstreams.save(team.tenant.control, team.tenant.id, upstream, None))
    writer = Visitor(gateway, team.callers["writer"].token)
    eventually(lambda: "up_odd" in writer.text("/console/tools"), 2)
    page = writer.get("/console/tools/up_odd").text
    assert re.findall(r'name="argument (\w+)"', page) == list(ODD_ARGUMENTS)
    assert "<b>" not in page
    assert "upstream_unavailable" in writer.post("/console/tools/up_odd", action="run").text


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [("confirm", "false", False), ("names", '["a"]', ["a"]), ("version", "1", "1"), ("anything", "a b", "a b")],
)
def test_typed_text_becomes_what_the_schema_asks_for(name, text, value):
    assert tool_form.Field(name, False, ODD_ARGUMENTS[name]).value(text) == value


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"content": [], "structuredContent": [1]}, "[1]"),
        ({"content": []}, "The result is empty."),
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "Inside"}}]}, "Inside"),
        ({"content": [{"type": "resource_link", "uri": "a:b"}]}, "a:b"),
    ],
)
def test_a_result_without_a_text_block_is_shown(result, text):
    assert [block["text"] for block in tool_form.blocks(result)] == [text]


def test_an_artifact_that_does_not_fit_the_page_can_be_loaded(deployment, gateway, team):
    writer = team.callers["writer"]
    lease = writer.call("claim_task")["lease"]
    writer.call("add_artifact", task_id=team.task_id, lease=lease, name="log", content="short")
    deployment.database.execute(
        f"update task_artifact set content = repeat('long', 1000001) where task_id = '{team.task_id}'"
    )
    visitor, path = Visitor(gateway, writer.token), f"/console/tasks/{team.task_id}"
    page = visitor.text(path)
    assert "You took this in another browser or client" in page
    assert "longlong" not in page
    assert "longlong" in visitor.text(path, artifact=re.search(r'"\?artifact=(\d+)', page)[1])
