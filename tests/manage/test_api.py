import re
import subprocess
import sys

import pytest

from app.api.handlers import ENDPOINTS
from tests.support.client import Caller
from tests.support.deployment import clean_environment
from tests.support.tools import eventually

OWN = {"/tenants/{tenant}/tokens", "/tenants/{tenant}/tokens/{token_id}"}
ADMINS = re.compile(r"/audit|/tenants/\{tenant\}/(members|tokens|approvals|usage).*")


@pytest.fixture(scope="module")
def team(deployment, gateway):
    tenant = deployment.tenant()
    return tenant, {role: tenant.token(f"{role}@example.com", role) for role in ("reader", "writer", "admin")}


@pytest.mark.parametrize("endpoint", ENDPOINTS, ids=lambda each: each.handler.__name__)
def test_every_route_for_each_role_and_for_another_tenant(api, deployment, team, endpoint):
    tenant, tokens = team

    def status(token, name):
        path = re.sub(r"\{\w+\}", "x", endpoint.path.replace("{tenant}", name))
        return api(token).request(endpoint.method, path, json={}).status_code

    assert status(None, tenant.name) == status("gpa_" + "x" * 43, tenant.name) == 401
    other = deployment.tenant()
    for role, token in tokens.items():
        if "{tenant}" in endpoint.path:
            assert status(token, other.name) == status(token, "absent") == 404
        if role == "admin" and ADMINS.fullmatch(endpoint.path):
            assert status(token, tenant.name) in {200, 400, 404}
        else:
            assert status(token, tenant.name) in ({400, 403, 404} if endpoint.path in OWN else {403})
    assert other.audit() == []


def test_a_member_manages_only_their_own_tokens(api, team):
    tenant, tokens = team
    reader, path = api(tokens["reader"]), f"/tenants/{tenant.name}/tokens"
    [admins] = api(tokens["admin"]).get(path, params={"actor": "admin@example.com"}).json()["items"]
    assert reader.get(path).status_code == reader.post(path, json={"actor": "admin@example.com"}).status_code == 403
    assert reader.delete(f"{path}/{admins['id']}").status_code == 404
    made = reader.post(path, json={"actor": "reader@example.com"}).json()
    assert reader.delete(f"{path}/{made['id']}").status_code == 200
    assert api(made["token"]).get(path).status_code == 401


def test_each_change_is_recorded_with_who_and_the_values_before_and_after(operator, api, deployment):
    tenant = deployment.tenant()
    path = f"/tenants/{tenant.name}/members/Sam@example.com"
    for body in ({"role": "reader"}, {"role": "admin"}, {"role": "admin"}):
        assert operator.put(path, json=body).status_code == 200
    deployment.cli("member", "remove", tenant.name, "sam@example.com", "--yes")
    assert "was removed" in deployment.cli("token", "create", tenant.name, "sam@example.com", check=False).stderr
    assert operator.put(f"/tenants/{tenant.name}/groups/%2Fteam%2FOps", json={}).status_code == 200

    admin, records, page = api(tenant.token("ann@example.com", "admin")), [], {"has_more": True, "cursor": "0"}
    while page["has_more"]:
        page = admin.get("/audit", params={"after": page["cursor"], "limit": 3}).json()
        records += page["items"]
    assert [each["method"] for each in records] == ["add member", "change member", "remove member", "add group"]
    assert records[1]["arguments"] == {
        "actor": "sam@example.com",
        "before": {"role": "reader"},
        "after": {"role": "admin"},
    }
    assert [(each["actor"], each["credential"].split(":")[0]) for each in records[1:3]] == [
        ("(operator)", "ci"),
        ("(operator)", "cli"),
    ]
    assert records[3]["arguments"]["group"] == "/team/Ops"
    assert admin.get("/audit", params={"tenant": deployment.tenant().name}).status_code == 404


def test_pages_hold_every_item_once(operator, deployment):
    tenant, seen, after = deployment.tenant(), [], ""
    actors = [f"member{number}" for number in range(7)]
    for actor in actors:
        tenant.token(actor)
    while after is not None:
        page = operator.get(f"/tenants/{tenant.name}/members", params={"limit": 3, "after": after}).json()
        seen, after = seen + [each["actor"] for each in page["items"]], page["next"]
    assert seen == actors


def test_an_operators_token_is_hashed_expires_and_takes_its_offspring_with_it(api, deployment, gateway):
    token = deployment.cli("operator", "token", "create", "parent", "--expires", "1h").stdout.strip()
    assert Caller(gateway.mcp_url, token).post({"jsonrpc": "2.0", "id": 1, "method": "ping"}).status_code == 401
    child = api(token).post("/operator/tokens", json={"name": "child", "expires": "1y"}).json()["token"]
    listed = {each["name"]: each for each in api(child).get("/operator/tokens?limit=1000").json()["items"]}
    assert listed["child"]["expires_at"] == listed["parent"]["expires_at"]
    assert token not in str(deployment.database.fetch("select t::text from operator_token t"))
    deployment.cli("operator", "token", "revoke", "parent")
    assert api(token).get("/tenants").status_code == api(child).get("/tenants").status_code == 401
    brief = deployment.cli("operator", "token", "create", "brief", "--expires", "1s").stdout.strip()
    eventually(lambda: "expired" in api(brief).get("/tenants?limit=1").json().get("message", ""))


def test_a_tenant_past_its_limit_can_still_end_access_and_starves_nobody(api, deployment, team):
    tenant = deployment.tenant(actor_rate=1)
    admin, path = api(tenant.token("ann", "admin")), f"/tenants/{tenant.name}"
    made = [admin.post(f"{path}/tokens", json={"actor": "ann"}) for _ in range(2)]
    assert [each.status_code for each in made] == [200, 429]
    assert admin.delete(f"{path}/tokens/{made[0].json()['id']}").status_code == 200
    assert admin.put(f"{path}/members/new", json={}).status_code == 429
    assert api(team[1]["admin"]).get(f"/tenants/{team[0].name}/members").status_code == 200
    eventually(lambda: tenant.audited("rate_limited") == 2)


def test_schemathesis_finds_no_fault(own_deployment):
    gateway = own_deployment.serve()
    own_deployment.cli("tenant", "add", "acme")
    token = own_deployment.cli("operator", "token", "create", "fuzzer").stdout.strip()
    (own_deployment.folder / "schemathesis.toml").write_text('[parameters]\n"path.tenant" = "acme"\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"),
        *(f"{gateway.url}/api/v1/openapi.json", "--header", f"Authorization: Bearer {token}", "--checks", checks),
        *("--seed", "1", "--max-examples", "8", "--phases", "fuzzing"),
        # These would connect to an address in their input, or remove the tenant that the others need.
        *("--exclude-operation-id-regex", "apply_deployment|put_database|put_upstream|remove_tenant"),
    ]
    done = subprocess.run(command, env=clean_environment(), cwd=own_deployment.folder, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
