from datetime import timedelta

import pytest

from app.manage.tokens import revoke
from tests.support.client import http, message
from tests.support.deployment import Deployment
from tests.support.tools import eventually, run


@pytest.fixture(scope="module")
def quiet(cluster, tmp_path_factory):
    """Failures are throttled by address, so other tests' failures must not count here."""
    with Deployment(cluster, tmp_path_factory.mktemp("quiet")) as deployment:
        deployment.serve()
        yield deployment


def assert_refused(gateway, header, reason, words):
    response = http.post(gateway.mcp_url, json=message("ping"), headers={"authorization": header} if header else {})
    error = response.json()["error"]
    assert (response.status_code, error["data"]["reason"]) == (401, reason)
    assert words in error["message"]
    assert response.headers["www-authenticate"].startswith("Bearer ")
    assert gateway.logged(response.headers["x-request-id"])["reason"] == reason
    assert "gp_" not in gateway.log.read_text()


@pytest.mark.parametrize(
    ("header", "reason", "words"),
    [
        (None, "missing", "Send the header"),
        ("Bearer", "missing", "variable empty"),
        ("Bearer ${env:MCP_TOKEN}", "uninterpolated", "gatepost connect --token -"),
        ("Bearer $MCP_TOKEN", "uninterpolated", "placeholder"),
        ("Bearer %MCP_TOKEN%", "uninterpolated", "placeholder"),
        ("Bearer gp_cut-short", "malformed", "46 characters"),
        ("gp_" + "a" * 43, "malformed", "`Bearer`, a space"),
        ("Bearer gp_" + "a" * 43, "unknown", "does not know the token"),
    ],
)
def test_a_401_says_why_in_its_body_and_in_the_log(quiet, header, reason, words):
    assert_refused(quiet.gateways[0], header, reason, words)


def test_a_token_expires_while_it_is_cached(quiet):
    caller = quiet.tenant().caller(life=timedelta(seconds=1))
    eventually(caller.refusal)
    assert_refused(quiet.gateways[0], f"Bearer {caller.token}", "expired", "has expired")


def test_a_revoked_token_is_named_in_the_audit_log(quiet):
    tenant = quiet.tenant()
    caller = tenant.caller("ann")
    token_id = run(revoke(quiet.manager, caller.token))
    assert_refused(quiet.gateways[0], f"Bearer {caller.token}", "revoked", "was revoked")
    assert tenant.audit("method, outcome, actor, credential")[1:] == [("authenticate", "revoked", "ann", token_id)]


def test_only_one_authorization_header_carries_a_token(quiet):
    caller = quiet.tenant().caller()
    assert caller.post(message("ping"), {"authorization": f"bearer  {caller.token}"}).status_code == 200
    assert http.post(f"{caller.url}?access_token={caller.token}", json=message("ping")).status_code == 401
    assert http.post(caller.url, json=message("ping"), headers=[*caller.headers.items()] * 2).status_code == 401
