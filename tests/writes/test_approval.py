import pytest

from app.core.errors import Failure
from app.identity.authenticator import authenticate_once
from app.store import approvals
from tests.support.tools import eventually, run
from tests.support.writable import commit

INSERT = "insert into notes (body) values ('approved')"


@pytest.fixture
def asker(tenant):
    tenant.set(writes="approve")
    return tenant.caller("asker@example.com", "admin")


def decide(deployment, verb, approval_id, caller, *options):
    return deployment.cli("approval", verb, approval_id, *options, stdin=caller.token, check=False)


def test_nothing_runs_until_another_admin_approves_and_then_only_once(deployment, tenant, asker):
    pending = asker.fail("execute", statement=INSERT)
    assert pending["error"] == "approval_pending"
    assert asker.fail("execute", statement=INSERT) == pending
    assert tenant.database.value("select last_value from notes_id_seq") == 3
    assert "Insert on notes" in deployment.cli("approval", "show", pending["approval_id"]).stdout

    shown = decide(deployment, "approve", pending["approval_id"], tenant.caller("boss", "admin")).stderr
    assert all(part in shown for part in (INSERT, "Insert on notes", "Approved."))
    assert asker.fail("execute", statement=f"{INSERT}, ('more')")["error"] == "approval_pending"
    spare = asker.call("execute", statement=INSERT)["confirm"]
    assert commit(asker, statement=INSERT)["committed"]
    asker.call("execute", statement=INSERT, confirm=spare)
    assert tenant.database.value("select count(*) from notes") == 4
    assert asker.fail("execute", statement=INSERT)["approval_id"] != pending["approval_id"]
    assert ("boss", "approve") in tenant.audit("actor, method")


def test_who_cannot_approve(deployment, tenant, asker):
    approval_id = asker.fail("execute", statement=INSERT)["approval_id"]
    issuer = run(authenticate_once(tenant.control, asker.token))
    for caller, reason in [
        (asker, "their own write"),
        (tenant.caller("puppet", "admin", issuer=issuer), "that they issued"),
        (tenant.caller("robot", "admin", is_agent=True), "An agent"),
        (tenant.caller("peer", "writer"), "admin scope"),
        (deployment.tenant().caller("boss", "admin"), "no approval"),
    ]:
        approver = run(authenticate_once(tenant.control, caller.token))
        with pytest.raises(Failure, match=reason):
            run(approvals.decide(tenant.control, approver, approval_id, approve=True))
    assert asker.fail("execute", statement=INSERT)["error"] == "approval_pending"


def test_a_denial_reaches_the_caller(deployment, tenant, asker):
    approval_id = asker.fail("execute", statement=INSERT)["approval_id"]
    decide(deployment, "deny", approval_id, tenant.caller("boss", "admin"), "--note", "Not during the audit.")
    failure = asker.fail("execute", statement=INSERT)
    assert (failure["error"], failure["hint"]) == ("forbidden", "Not during the audit.")


def test_a_confirmation_from_before_approvals_began_does_not_commit(tenant, writer):
    confirm = writer.call("execute", statement=INSERT)["confirm"]
    tenant.set(writes="approve")
    eventually(lambda: writer.attempt("execute", statement=INSERT).get("error") == "approval_pending")
    assert writer.fail("execute", statement=INSERT, confirm=confirm)["error"] == "approval_pending"
    assert tenant.database.value("select count(*) from notes") == 3


def test_one_caller_cannot_fill_the_queue_for_others(tenant, asker):
    def ask(caller, number):
        return caller.fail("execute", statement="delete from notes where id = $1", params=[number])["error"]

    assert [ask(asker, number) for number in range(21)] == ["approval_pending"] * 20 + ["busy"]
    assert ask(tenant.caller("other", "writer"), 0) == "approval_pending"
