"""Rate limits, across processes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, product

import pytest

from tests.support.client import message
from tests.support.streams import Peer, tool_result
from tests.support.tools import eventually


@pytest.fixture
def burst(gateway, replica):
    def burst(callers, calls):
        """How many calls got through, the refusals, and the minutes for which the allowance was refilling."""
        routes = [caller.via(process) for caller, process in product(callers, (gateway, replica))]
        started = time.monotonic()
        with ThreadPoolExecutor(16) as threads:
            results = list(threads.map(lambda caller: caller.attempt("whoami"), islice(cycle(routes), calls)))
        refusals = [result for result in results if "error" in result]
        return calls - len(refusals), refusals, (time.monotonic() - started) / 60

    return burst


@pytest.mark.parametrize("rate", [1, 10, 100])
@pytest.mark.parametrize(("limit", "actors"), [("actor_rate", 1), ("tenant_rate", 3)])
def test_a_burst_across_processes_gets_one_minutes_allowance(deployment, burst, limit, actors, rate):
    tenant = deployment.tenant(**{limit: rate})
    admitted, refusals, minutes = burst([tenant.caller(f"agent-{n}") for n in range(actors)], 2 * rate + 10)
    assert 0.9 * rate <= admitted <= rate * (1 + minutes)
    assert {refusal["error"] for refusal in refusals} == {"rate_limited"}
    assert all(1 <= refusal["retry_after_seconds"] <= 60 for refusal in refusals)
    eventually(lambda: tenant.audited("rate_limited") == len(refusals))


def test_an_actors_tokens_share_one_allowance_that_is_nobody_elses(deployment):
    tenant = deployment.tenant(actor_rate=1)
    tenant.caller().call("whoami")
    assert tenant.caller().fail("whoami")["error"] == "rate_limited"
    tenant.caller("colleague@example.com").call("whoami")
    deployment.tenant(actor_rate=1).caller().call("whoami")


def test_a_refused_actor_does_not_spend_the_tenants_allowance(deployment, burst):
    tenant = deployment.tenant(actor_rate=1, tenant_rate=2)
    assert burst([tenant.caller()], 20)[0] == 1
    tenant.caller("colleague@example.com").call("whoami")


def test_a_call_succeeds_after_the_wait_that_its_refusal_names(deployment, era):
    peer = Peer(deployment.tenant(actor_rate=40).caller(), era)
    while "error" not in (result := tool_result(peer.post(peer.call("whoami")).json())):
        pass
    time.sleep(result["retry_after_seconds"])
    peer.caller.call("whoami")


def test_a_new_limit_starts_with_its_whole_allowance(deployment, burst):
    tenant = deployment.tenant(actor_rate=1)
    caller = tenant.caller()
    burst([caller], 4)
    tenant.set(limits={"actor_rate": 10})
    eventually(lambda: "error" not in caller.attempt("whoami"), 4)
    assert burst([caller], 20)[0] >= 9


def test_a_limited_caller_can_still_connect_and_list_but_not_read(deployment):
    caller = deployment.tenant("", actor_rate=1).caller()
    caller.call("whoami")
    assert "query" in Peer(caller).caller.tools()
    assert caller.rpc("resources/read", uri="pg://schema")["error"]["data"]["retry_after_seconds"] > 0


def test_neither_admitted_nor_refused_calls_each_cost_a_round_trip(own_deployment):
    own_deployment.serve()
    own_deployment.database.execute(
        """create sequence leases;
           create function count_lease() returns trigger language plpgsql
               as $$ begin perform nextval('leases'); return null; end $$;
           create trigger counted after insert on rate_bucket execute function count_lease()"""
    )
    caller = own_deployment.tenant(actor_rate=6000).caller()
    for _ in range(50):
        caller.call("whoami")
    assert own_deployment.database.value("select last_value from leases") == 2  # Of calls, and of requests.

    at_the_limit, started = caller.via(own_deployment.serve()), time.monotonic()
    own_deployment.database.execute("update rate_bucket set calls = 0, refilled_at = now()")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: at_the_limit.attempt("whoami"), range(200)))
    assert own_deployment.database.value("select last_value - 2 from leases") <= 4 * (time.monotonic() - started) + 4


@pytest.mark.parametrize(
    "first",
    [json.dumps(message("ping", x="x" * 100_000)), json.dumps([message("ping")]) + " " * 100_000, "[" * 200_000],
    ids=["a message", "a padded batch", "too many arrays"],
)
def test_a_large_body_is_paid_for_and_the_next_is_refused_undecoded(deployment, first):
    caller = deployment.tenant(actor_rate=1).caller()
    assert caller.post(first).status_code != 429
    assert caller.post("not JSON" * 10_000).json()["error"]["data"]["error"] == "rate_limited"
    assert caller.post("[" * 200_000).status_code == 429
