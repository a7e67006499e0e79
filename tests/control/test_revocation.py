"""A credential that is taken away is refused by every process within the promised time."""

import os
import signal
import time

import pytest

from app.store import members, tenants, tokens
from tests.support.client import http
from tests.support.tools import eventually, run

PROMISED_SECONDS = 2
ACTOR = "ann"
REMOVALS = {
    "revoke token": ("revoked", lambda tenant, token: tokens.revoke(tenant.control, token)),
    "suspend member": ("suspended", lambda tenant, _: members.change(tenant.control, tenant.id, ACTOR, suspended=True)),
    "remove member": ("unknown", lambda tenant, _: members.remove(tenant.control, tenant.id, ACTOR)),
    "suspend tenant": ("suspended", lambda tenant, _: tenants.change(tenant.control, tenant.id, suspended=True)),
    "remove tenant": ("unknown", lambda tenant, _: tenants.remove(tenant.control, tenant.id)),
}
LISTENER = "select pid from pg_stat_activity where datname = current_database() and query ^@ 'select pg_notify'"


def refusal_in_time(caller, since):
    """A slow machine cannot fail this: only accepting a request that was sent too late does."""

    def refusal():
        is_late = time.monotonic() > since + PROMISED_SECONDS
        reason = caller.refusal()
        assert reason or not is_late
        return reason

    return eventually(refusal)


@pytest.mark.parametrize(("reason", "remove"), REMOVALS.values(), ids=REMOVALS)
def test_on_every_process_and_for_no_other_tenant(deployment, replica, reason, remove):
    tenant, namesake = deployment.tenant(), deployment.tenant().caller(ACTOR)
    first = tenant.caller(ACTOR)
    callers = [first, first.via(replica)]
    assert [caller.refusal() for caller in (*callers, namesake)] == [None] * 3

    run(remove(tenant, first.token))
    removed_at = time.monotonic()
    assert [refusal_in_time(caller, removed_at) for caller in callers] == [reason] * 2
    assert namesake.refusal() is None


def test_a_demotion_narrows_a_token_in_use(deployment):
    tenant = deployment.tenant()
    caller = tenant.caller(ACTOR, "admin")
    assert "admin" in caller.call("whoami")["scopes"]
    run(members.change(tenant.control, tenant.id, ACTOR, role="reader"))
    eventually(lambda: caller.call("whoami")["scopes"] == ["db:read", "packs", "tasks"])


def test_a_member_added_again_does_not_revive_old_tokens(deployment):
    tenant = deployment.tenant()
    old = tenant.caller(ACTOR)
    run(members.remove(tenant.control, tenant.id, ACTOR))
    assert (tenant.caller(ACTOR).refusal(), old.refusal()) == (None, "unknown")


@pytest.mark.parametrize("loss", ["closed", "silent"])
def test_after_a_lost_listen_connection(own_deployment, loss):
    gateway = own_deployment.serve()
    caller, untouched = (own_deployment.tenant().caller() for _ in range(2))
    [(pid,)] = own_deployment.database.fetch(LISTENER)
    assert caller.refusal() is None

    # Frozen, the server's end of the connection can neither deliver the change nor report an error.
    os.kill(pid, signal.SIGSTOP if loss == "silent" else signal.SIGTERM)
    try:
        run(tokens.revoke(own_deployment.control, caller.token))
        assert refusal_in_time(caller, time.monotonic()) == "revoked"
        assert untouched.refusal() is None
        eventually(lambda: "control database is back" in gateway.log.read_text())
    finally:
        if loss == "silent":
            os.kill(pid, signal.SIGCONT)

    eventually(lambda: http.get(f"{gateway.url}/readyz").is_success)
    assert caller.refusal() == "revoked"
