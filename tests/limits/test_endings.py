"""Messages that end admitted work get past a spent allowance, but not without bound."""

from concurrent.futures import ThreadPoolExecutor

from app.gateway.pipeline import BYTES_A_CALL, MEMBER_ENDINGS
from tests.support import gate
from tests.support.client import message
from tests.support.gate import Gate
from tests.support.streams import cancellation


def test_a_member_with_no_requests_left_can_cancel(deployment):
    tenant = deployment.tenant(gate.SCRIPT, actor_rate=1)
    caller, request = tenant.caller(), message("tools/call", name="query", arguments={"statement": gate.STATEMENT})
    with ThreadPoolExecutor() as threads, Gate(tenant.database) as closed:
        reply = threads.submit(caller.post, request)
        closed.wait_for(1)
        while "error" not in caller.post([message("ping")] * 50).json()[-1]:
            pass
        assert caller.post([cancellation(request)] * 50).status_code == 202
        assert reply.result().json()["error"]["code"] == -32800


def test_cancellations_are_no_free_flood(deployment):
    caller = deployment.tenant(actor_rate=1).caller()
    caller.call("whoami")
    large = cancellation({"id": 1}) | {"padding": "x" * 7 * BYTES_A_CALL}
    statuses = [caller.post(large).status_code for _ in range(2 * MEMBER_ENDINGS // 8 + 2)]
    assert (statuses[0], 429 in statuses) == (202, True)
