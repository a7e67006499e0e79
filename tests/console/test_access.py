"""Every route and every form, for each role and for another tenant."""

import re
from datetime import timedelta

from app.console.console_request import ConsoleRoute
from app.console.routes import routes
from app.core.model import Scope
from app.store import tokens
from tests.console.conftest import MARKUP, busy_tenant
from tests.support.client import Caller, message
from tests.support.tools import eventually, run
from tests.support.web import Visitor

MEMBERS, ADMINS, OPERATORS = {"reader", "writer", "admin"}, {"admin"}, {"operator"}
WHO_MAY = {
    "": MEMBERS | OPERATORS,
    **dict.fromkeys(["/connect", "/tokens", "/activity", "/schema", "/tools", "/tools/{name}"], MEMBERS),
    **dict.fromkeys(["/tasks", "/tasks/{task_id}"], MEMBERS),
    **dict.fromkeys(["/members", "/approvals", "/audit", "/audit.csv", "/usage"], ADMINS),
    **dict.fromkeys(["/tenants", "/tenants/{name}"], OPERATORS),
}
PAGES = [route for route in routes if isinstance(route, ConsoleRoute)]


def address(route, team):
    return route.path.format(task_id=team.task_id, name="query" if "/tools" in route.path else team.tenant.name)


def stored(deployment, tenant):
    tables = ("member", "task", "task_event", "approval", "tenant_database")
    rows = " union all ".join(f"select t::text from {table} t where tenant_id = $1" for table in tables)
    return sorted(
        deployment.database.fetch(
            f"{rows} union all select id || revoked_at from token where tenant_id = $1 and revoked_at is not null",
            tenant.id,
        )
    )


def test_each_role_gets_its_own_pages_and_forms(deployment, gateway, team, operator):
    assert {route.path.removeprefix("/console") for route in PAGES} == WHO_MAY.keys()
    visitors = {role: Visitor(gateway, caller.token) for role, caller in team.callers.items()}
    visitors |= {"operator": operator, "nobody": Visitor(gateway)}
    before = stored(deployment, team.tenant)
    for route in PAGES:
        path, allowed = address(route, team), WHO_MAY[route.path.removeprefix("/console")]
        for role, visitor in visitors.items():
            response = visitor.get(path)
            if role in allowed:
                assert response.status_code == (303 if path == "/console" else 200), (role, path)
                assert MARKUP not in response.text or path.endswith(".csv")
                assert (
                    path.endswith(("console", ".csv"))
                    or "default-src 'none'" in response.headers["content-security-policy"]
                )
                forged = [visitor.http.post(path, data={"action": action}) for action in route.actions]
                assert all(each.status_code == 403 for each in forged)
                continue
            for refused in [response, *(visitor.post(path, action=action) for action in route.actions)]:
                assert refused.status_code == (303 if role == "nobody" else 403), (role, path)
                assert role != "nobody" or refused.headers["location"].startswith("/signin")
    assert stored(deployment, team.tenant) == before


def test_another_tenants_admin_sees_and_changes_nothing(deployment, gateway, team):
    stranger, before = Visitor(gateway, busy_tenant(deployment).callers["admin"].token), stored(deployment, team.tenant)
    actor = f"writer.{team.tenant.name}@example.com"
    for route in PAGES:
        path = address(route, team)
        assert team.tenant.name not in stranger.get(path).text
        if "task_id" in route.path:
            assert stranger.get(path).status_code == 404
        for action in route.actions:
            for target in (team.approval_id, team.token_id):
                response = stranger.post(
                    path, action=action, id=target, actor=actor, role="admin", summary="s", note="n"
                )
                assert response.status_code in {400, 403, 404} or action == "run", (path, action)
    assert "No records match" in stranger.text("/console/audit", actor=actor)
    assert "No calls" in stranger.text("/console/usage", actor=actor)
    assert stored(deployment, team.tenant) == before


def test_a_token_gains_nothing_by_signing_in(deployment, gateway, team):
    tenant, actor = team.tenant, f"admin.{team.tenant.name}@example.com"
    team.callers["admin"].rows("select 'from another token'")
    narrow = tenant.caller(actor, scopes=[Scope.PACKS], life=timedelta(hours=1))
    visitor = Visitor(gateway, narrow.token)
    assert {visitor.get(f"/console/{page}").status_code for page in ("members", "schema", "tasks")} == {403}
    assert visitor.get("/console/tools/query").status_code == 404
    assert "another token" not in visitor.text("/console/activity")
    assert visitor.text("/console/tokens").count('<code class="muted">tok_') == 1

    page = visitor.post("/console/connect", action="create", scope=["packs", "admin"], expires="1y").text
    made = Caller(gateway.mcp_url, re.search(r"gp_[\w-]{43}", page)[0])
    assert made.call("whoami")["scopes"] == ["packs"]
    parent, child = run(tokens.listing(deployment.control, tenant.id, actor))[-2:]
    assert child["expires_at"] <= parent["expires_at"]

    run(tokens.revoke(deployment.control, narrow.token))
    eventually(lambda: made.post(message("ping")).status_code == 401, 2)
    assert visitor.get("/console/connect").status_code == 303
    assert "revoked" in Visitor(gateway, team.callers["admin"].token).text("/console/activity")


def test_an_admin_cannot_approve_their_own_write_with_a_token_that_they_made(gateway, team):
    team.tenant.caller("second", "admin")
    admin = team.callers["admin"]
    own = admin.fail("execute", statement="delete from things")["approval_id"]
    page = Visitor(gateway, admin.token).post("/console/members", action="token", actor="second").text
    puppet = Visitor(gateway, re.search(r"gp_[\w-]{43}", page)[0])
    assert puppet.post("/console/approvals", action="approve", id=own).status_code == 403


def test_the_cookie_is_guarded_and_signing_out_ends_it(gateway, team):
    visitor = Visitor(gateway)
    cookie = visitor.post("/signin?next=//elsewhere.example", token=team.callers["reader"].token)
    assert cookie.headers["location"] == "/console"
    assert {"httponly", "samesite=lax"} <= set(cookie.headers["set-cookie"].lower().split("; "))
    visitor.post("/signout")
    assert visitor.get("/console/connect").status_code == 303
