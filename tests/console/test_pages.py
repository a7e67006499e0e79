import csv
import html
import io
import re

from app.store import usage
from tests.support.client import Caller, message
from tests.support.packs import ORDERS_SQL
from tests.support.tools import eventually, free_port, run
from tests.support.web import Visitor


def test_an_operator_sets_a_tenant_up(deployment, gateway, operator):
    name, database = f"t{free_port()}", deployment.cluster.database(ORDERS_SQL)
    path = operator.post("/console/tenants", action="add", name=name.upper()).headers["location"].partition("?")[0]
    refused = operator.post(path, action="add_database", database_name="main", read_url=database.url)
    assert "Tick the box" in refused.text
    assert "test-password" not in refused.text
    assert operator.post(
        path, action="add_database", database_name="main", read_url=database.url, provision="on"
    ).is_success
    assert "not valid YAML" in operator.post(path, action="add_pack", pack_text="name: [").text
    operator.post(path, action="add_pack", shipped="orders")
    upstream = {
        "upstream_name": "dead",
        "upstream_url": "http://127.0.0.1:9/",
        "headers": "X-Key: hush",
        "role": "writer",
    }
    assert "dead: down" in operator.post(path, action="add_upstream", **upstream).text
    limits = {
        "actor_rate": 0,
        "tenant_rate": 0,
        "max_rows": 7,
        "max_result_bytes": 9000,
        "timeout": 1.5,
        "connections": 2,
    }
    assert operator.post(path, action="set_limits", **limits | {"max_rows": 0}, writes="off").status_code == 400
    operator.post(path, action="set_limits", **limits, writes="off")

    page = operator.post(path, action="add_member", newcomer="first", role="admin").text
    caller = Caller(gateway.mcp_url, re.search(r"gp_[\w-]{43}", page)[0])
    assert caller.call("whoami")["limits"] == limits
    assert caller.call("lookup_order", order_id="ORD-1042")["rows"]
    eventually(lambda: "main: up" in operator.text("/console/tenants", search=name))
    exported = Visitor(gateway, caller.token).text("/console/audit.csv")
    assert "add database" in exported
    assert "test-password" not in exported
    assert "hush" not in exported

    operator.post(path, action="remove_upstream", name="dead")
    operator.post(path, action="suspend")
    eventually(lambda: caller.post(message("ping")).status_code == 401, 2)


def test_an_admin_manages_members(gateway, team):
    admin, reader, name = Visitor(gateway, team.callers["admin"].token), team.callers["reader"], team.tenant.name
    assert admin.post("/console/members", action="add", newcomer="bot", role="writer", kind="agent").status_code == 303
    assert admin.post("/console/members", action="remove", actor=f"admin.{name}@example.com").status_code == 400
    admin.post("/console/members", action="change", actor=f"reader.{name}@example.com", role="writer")
    eventually(lambda: "execute" in reader.tools(), 2)
    admin.post("/console/members", action="suspend", actor=f"reader.{name}@example.com")
    eventually(lambda: reader.post(message("ping")).status_code == 401, 2)
    assert ("suspend member",) in team.tenant.audit("method")


def test_a_tool_is_tried_through_the_pipeline(gateway, team):
    team.tenant.set(writes="confirm")
    visitor = Visitor(gateway, team.callers["writer"].token)
    arguments = {"argument statement": "select $1::numeric, '<b>'", "argument params": "[0.12345678901234567890]"}
    page = visitor.post("/console/tools/query", action="run", **arguments).text
    assert "<td >0.12345678901234567890</td>" in page
    assert "<b>" not in page
    assert team.tenant.audit("client, tool, outcome")[-1] == ("console", "query", "ok")

    write = {"action": "run", "argument statement": "insert into things\r\nvalues (2)"}
    preview = visitor.post("/console/tools/execute", **write).text
    confirm = html.unescape(re.search(r'name="argument confirm" value="(.*?)"', preview)[1])
    assert "Committed" in visitor.post("/console/tools/execute", **write, **{"argument confirm": confirm}).text
    assert team.tenant.database.value("select count(*) from things") == 2
    assert "id integer PK" in visitor.text("/console/schema", table="things")


def test_the_export_holds_no_formula(gateway, team):
    team.callers["reader"].post(message("tools/call", name="+1"), {"user-agent": '=HYPERLINK("x"),é'.encode()})
    text = (
        Visitor(gateway, team.callers["admin"].token).get("/console/audit.csv", tool="+1").content.decode("utf-8-sig")
    )
    [record] = csv.DictReader(io.StringIO(text))
    assert record["tool"] == "'+1"
    assert record["client"].startswith('\'=HYPERLINK("x"),')


def test_usage_is_the_same_before_and_after_it_is_summed(own_deployment):
    tenant, database, control = own_deployment.tenant(), own_deployment.database, own_deployment.control
    database.execute(
        f"""insert into audit (time, request_id, method, outcome, tenant_id, actor, tool, duration_ms)
            select now() - n * interval '7 minutes', '', 'tools/call', (array['ok', 'timeout', 'started'])[1 + n % 3],
                   '{tenant.id}', 'actor ' || n % 2, 'query', n from generate_series(1, 90) n"""
    )

    def totals():
        since = database.value("select date_trunc('hour', now()) - interval '23 hours'")
        return sorted(map(tuple, run(usage.totals(control, tenant.id, "hour", since, None, None))), key=str)

    before = totals()
    assert (None, None, None, 60, 30, 45.5, 90) in before
    for _ in range(3):
        database.execute("update usage_progress set seen_at = 'epoch'")
        run(usage.roll_up(control))
        assert totals() == before
    assert database.value("select sum(calls) from usage where grain = 'day'") == 60


def test_bad_addresses_get_a_page_and_no_error(gateway, team):
    admin = Visitor(gateway, team.callers["admin"].token)
    names = (
        "before",
        "since",
        "actor",
        "tool",
        "cursor",
        "status",
        "span",
        "from",
        "table",
        "search",
        "database",
        "done",
    )
    for path in ("audit", "audit.csv", "usage", "schema", "tasks", f"tasks/{team.task_id}"):
        for name in names:
            assert admin.get(f"/console/{path}", **{name: "\0²' 9"}).status_code in {200, 400, 404}
