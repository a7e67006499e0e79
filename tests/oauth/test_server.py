import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from app.core.model import Scope
from app.oauth import clients
from app.store import tokens
from tests.oauth.flow import Flow, register
from tests.support.client import Caller, http, message
from tests.support.tools import eventually, run
from tests.support.web import Visitor


@pytest.fixture
def tenant(oauth):
    return oauth.tenant()


@pytest.fixture
def flow(oauth, tenant):
    return Flow(oauth, tenant, tenant.caller("person@example.com", "writer").token, client_name="<b>Editor</b>")


def is_refused(caller):
    return caller.post(message("ping")).status_code == 401


def test_consent_names_the_client_its_destination_and_the_scopes(flow):
    page = flow.visitor.get(flow.path(scope="db:read admin openid")).text
    assert "&lt;b&gt;Editor" in page
    assert "127.0.0.1:9" in page
    assert ('value="db:read"' in page, 'value="admin"' in page, 'value="packs"' in page) == (True, False, False)
    assert flow.consent("deny") == {"error": "access_denied", "state": "s&1", "iss": flow.gateway.url}
    assert flow.visitor.http.post(flow.path(), data={"answer": "allow"}).status_code == 403


def test_a_grant_never_exceeds_or_outlives_its_token(oauth, tenant):
    personal = tenant.caller("p", "writer", scopes=[Scope.DB_READ], life=timedelta(minutes=10)).token
    flow = Flow(oauth, tenant, personal)
    issued = flow.complete()
    me = flow.caller(issued).call("whoami")
    assert (me["tenant"], me["scopes"]) == (tenant.name, ["db:read"])
    assert issued["expires_in"] <= 600
    assert flow.refresh(issued, scope="db:write")["error"] == "invalid_scope"
    run(tokens.revoke(oauth.control, personal))
    eventually(lambda: is_refused(flow.caller(issued)), 2)
    eventually(lambda: flow.refresh(issued).get("error") == "invalid_grant", 2)


@pytest.mark.parametrize(
    "change",
    [
        {"redirect_uri": "https://elsewhere.example/callback"},
        {"redirect_uri": "http://127.0.0.1:9/callback/more"},
        {"code_challenge_method": "plain"},
        {"code_challenge": ""},
        {"response_type": "token"},
        {"resource": "https://elsewhere.example/mcp"},
        {"client_id": "unknown"},
        {"client_id": "https://127.0.0.1:9/client.json"},
    ],
)
def test_a_bad_request_is_never_redirected(flow, change):
    assert flow.visitor.get(flow.path(**change)).status_code == 400


def test_a_code_is_bound_to_everything_and_works_once(oauth, flow):
    code, other = flow.consent()["code"], register(flow.gateway).json()["client_id"]
    assert flow.redeem(code, code_verifier="x" * 43)["error"] == "invalid_grant"
    assert flow.redeem(code, client_id=other)["error"] == "invalid_grant"
    assert flow.redeem(code, redirect_uri="http://127.0.0.1:10/callback")["error"] == "invalid_grant"
    assert flow.redeem(code, resource="https://elsewhere.example/mcp")["error"] == "invalid_target"
    assert flow.refresh({"refresh_token": code})["error"] == "invalid_grant"
    issued = flow.redeem(code)
    assert not is_refused(flow.caller(issued))
    stored = str(oauth.database.fetch("select t::text from token t union all select s::text from grant_secret s"))
    assert not any(secret in stored for secret in (code, issued["access_token"], issued["refresh_token"]))
    assert flow.redeem(code)["error"] == "invalid_grant"
    eventually(lambda: is_refused(flow.caller(issued)), 2)


def test_two_windows_may_refresh_at_once_but_a_replay_ends_the_grant(flow):
    first = flow.complete()
    with ThreadPoolExecutor() as pool:
        windows = list(pool.map(flow.refresh, [first, first]))
    latest = [flow.refresh(each) for each in windows]
    assert not any(is_refused(flow.caller(each)) for each in latest)
    assert flow.refresh(first)["error"] == "invalid_grant"
    eventually(lambda: all(is_refused(flow.caller(each)) for each in latest), 2)


def test_a_refresh_token_is_not_shared_for_long(oauth, flow):
    first = flow.complete()
    second = flow.refresh(first)
    oauth.database.execute("update grant_secret set first_used_at = first_used_at - interval '31 seconds'")
    assert flow.refresh(first)["error"] == "invalid_grant"
    eventually(lambda: is_refused(flow.caller(second)), 2)


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_only_its_own_client_revokes_a_grant(flow, kind):
    issued, url = flow.complete(), f"{flow.gateway.url}/oauth/revoke"
    http.post(url, data={"client_id": register(flow.gateway).json()["client_id"], "token": issued[kind]})
    issued = flow.refresh(issued)
    assert http.post(url, data={"client_id": flow.client["client_id"], "token": issued[kind]}).status_code == 200
    eventually(lambda: is_refused(flow.caller(issued)), 2)


def test_only_a_personal_token_signs_in_and_only_an_access_token_calls(flow):
    issued = flow.complete()
    assert Visitor(flow.gateway).post("/signin", token=issued["access_token"]).status_code == 401
    assert is_refused(Caller(flow.gateway.mcp_url, issued["refresh_token"]))


@pytest.mark.parametrize(
    ("registered", "asked"),
    [
        (
            [
                "cursor://anysphere.cursor-mcp/oauth/callback",
                "https://www.cursor.com/agents/mcp/oauth/callback",
                "http://localhost:8787/callback",
            ],
            "cursor://anysphere.cursor-mcp/oauth/callback",
        ),
        (["https://claude.ai/api/mcp/auth_callback"], "https://claude.ai/api/mcp/auth_callback"),
        (["http://localhost/callback", "http://127.0.0.1/callback"], "http://localhost:51234/callback"),
        (["https://vscode.dev/redirect", "http://127.0.0.1:33418/"], "http://127.0.0.1:50123/"),
        (
            ["https://chatgpt.com/connector_platform_oauth_redirect"],
            "https://chatgpt.com/connector_platform_oauth_redirect",
        ),
    ],
)
def test_real_clients_redirects_work(oauth, tenant, registered, asked):
    flow = Flow(oauth, tenant, tenant.caller().token, redirect_uris=registered)
    assert "access_token" in flow.redeem(flow.consent(redirect_uri=asked)["code"], redirect_uri=asked)


@pytest.mark.parametrize(
    "uri", ["javascript:alert(1)", "http://example.com/", "https://a.example/#x", "https://a@b.example/", "/path", 5]
)
def test_unsafe_redirects_cannot_be_registered(oauth, uri):
    assert register(oauth.gateways[0], redirect_uris=[uri]).json()["error"] == "invalid_redirect_uri"


def test_a_confidential_client_needs_its_secret(oauth, tenant):
    flow = Flow(oauth, tenant, tenant.caller().token, token_endpoint_auth_method="client_secret_post")
    code = flow.consent()["code"]
    assert flow.redeem(code)["error"] == "invalid_client"
    assert "access_token" in flow.redeem(code, client_secret=flow.client["client_secret"])


def test_registration_is_limited_and_unused_clients_expire(oauth, flow):
    statuses = [register(oauth.gateways[n % 2], "10.0.0.2").status_code for n in range(21)]
    assert statuses == [201] * 20 + [429]
    issued = flow.complete()
    oauth.database.execute("update oauth_client set created_at = now() - interval '25 hours'")
    run(clients.expire(oauth.control))
    assert oauth.database.value("select count(*) from oauth_client where used_at is null") == 0
    assert "access_token" in flow.refresh(issued)


def test_an_agent_trades_its_secret_for_a_token(oauth, tenant):
    agent = json.loads(oauth.cli("token", "create", tenant.name, "bot", "--oauth-client").stdout)
    gateway, form = oauth.gateways[0], {"grant_type": "client_credentials"}
    issued = http.post(f"{gateway.url}/oauth/token", data=form, auth=tuple(agent.values())).json()
    caller = Caller(gateway.mcp_url, issued["access_token"])
    assert caller.call("whoami")["actor"] == "bot"
    assert is_refused(Caller(gateway.mcp_url, agent["client_secret"]))
    wrong = agent | {"client_secret": issued["access_token"]}
    assert http.post(f"{gateway.url}/oauth/token", data=form | wrong).status_code == 401
    oauth.cli("token", "revoke", agent["client_id"])
    eventually(lambda: is_refused(caller), 2)
