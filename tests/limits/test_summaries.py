"""Every request costs its sender something, and every refusal is in the log without filling it."""

import pytest

from app.gateway.pipeline import BYTES_A_CALL
from app.store import members, tenants, tokens
from tests.support.client import message
from tests.support.packs import add_pack
from tests.support.tools import eventually, run
from tests.support.web import Visitor

LISTED = """
name: p
resources:
  - name: number
    description: d
    uri: numbers://{id}
    parameters: [{name: id, type: integer, description: d}]
    statement: select $1::int
    listing: select noted()
"""


def test_a_large_message_counts_for_more_even_if_it_is_a_ping(deployment):
    tenant = deployment.tenant(actor_rate=10)
    caller = tenant.caller()
    assert "result" in caller.rpc("ping", padding="x" * 7 * BYTES_A_CALL)
    assert ["error" in caller.attempt("whoami") for _ in range(5)] == [False] * 3 + [True] * 2
    assert caller.rpc("ping", padding="x" * BYTES_A_CALL)["error"]["data"]["error"] == "rate_limited"
    assert "result" in caller.rpc("ping")
    assert [outcome for method, outcome in tenant.audit("method, outcome") if method == "ping"] == [
        "ok",
        "rate_limited",
    ]
    deployment.tenant(actor_rate=10).caller().call("whoami")


def test_a_call_larger_than_the_whole_allowance_runs_and_uses_it_up(deployment):
    caller = deployment.tenant("", actor_rate=2).caller()
    assert caller.rows("select length($1::text)", "x" * 500_000) == [[500_000]]
    assert caller.fail("whoami")["retry_after_seconds"] <= 60


def test_requests_that_are_not_calls_have_a_limit_too(deployment):
    tenant = deployment.tenant(actor_rate=1)
    caller = tenant.caller()
    replies = [reply for _ in range(14) for reply in caller.post([message("no/such")] * 50).json()]
    codes = [reply["error"].get("data", {}).get("error") for reply in replies]
    assert (codes[:600].count("rate_limited"), codes.count("rate_limited") > 20) == (0, True)
    assert "query" in tenant.caller("colleague").tools()


def test_a_limited_member_runs_no_listing(deployment):
    tenant = deployment.tenant(
        """create function noted() returns int stable language plpgsql
           as $$ begin raise log 'listed %', current_database(); return 1; end $$""",
        actor_rate=1,
    )
    add_pack(tenant, LISTED)
    caller = tenant.caller()
    assert ["result" in caller.rpc("resources/list") for _ in range(3)] == [True, False, False]
    assert (deployment.cluster.folder / "log").read_text().count(f"LOG:  listed {tenant.database.name}") == 1


def test_a_flood_of_refusals_is_counted_in_a_few_records(deployment):
    tenant, neighbour = deployment.tenant("", actor_rate=1), deployment.tenant(actor_rate=1)
    caller, quiet = tenant.caller(), neighbour.caller()
    caller.call("whoami")
    for _ in range(4):
        caller.post([message("tools/call", name="query", arguments={"statement": f"select '{'x' * 1000}'"})] * 50)
    assert ["error" in quiet.attempt("whoami") for _ in range(2)] == [False, True]
    eventually(lambda: tenant.audited("rate_limited") == 200)
    assert len(tenant.audit()) < 25
    assert neighbour.audit("outcome, count") == [("ok", 1), ("rate_limited", 1)]
    summary = deployment.listing("audit", "--tenant", tenant.name)[-1]
    assert (summary["actor"], summary["tool"], summary["arguments"]) == ("agent@example.com", "query", None)


@pytest.mark.parametrize(
    ("end_access", "outcome"),
    [
        (lambda tenant: tenants.change(tenant.control, tenant.id, suspended=True), "suspended"),
        (lambda tenant: members.remove(tenant.control, tenant.id, "ann"), "unknown"),
        (lambda tenant: tenants.remove(tenant.control, tenant.id), "unknown"),
    ],
    ids=["suspended tenant", "removed member", "removed tenant"],
)
def test_calls_after_access_has_ended_are_all_put_down_to_their_sender(own_deployment, end_access, outcome):
    gateway, tenant = own_deployment.serve(), own_deployment.tenant()
    caller = tenant.caller("ann")
    [token] = run(tokens.listing(tenant.control, tenant.id))
    run(end_access(tenant))
    assert not any(caller.post(message("tools/list")).is_success for _ in range(30))
    gateway.stop()
    assert tenant.audited(outcome) == 30
    assert set(tenant.audit("actor, credential")) == {("ann", token["id"])}
    assert len(tenant.audit()) < 9


@pytest.mark.parametrize("page", ["/console/tokens", "/console/members"])
def test_no_limit_stops_a_token_from_being_revoked(deployment, gateway, page):
    tenant = deployment.tenant(actor_rate=1, tenant_rate=1)
    stolen, own = tenant.caller("ann", "admin", label="stolen"), tenant.caller("ann", "admin")
    stolen.call("whoami")
    for _ in range(13):
        stolen.post([message("ping")] * 50)
    browser = Visitor(gateway, own.token)
    [token] = [each["id"] for each in run(tokens.listing(tenant.control, tenant.id)) if each["label"] == "stolen"]
    assert 429 in {browser.get("/console/tools").status_code for _ in range(30)}
    assert browser.post(page, action="revoke", id=token).status_code == 303
    eventually(lambda: stolen.post(message("ping")).status_code == 401)
