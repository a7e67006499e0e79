"""Each message of a batch gets its own reply, whatever limit the batch runs into."""

import pytest

from tests.support.client import message
from tests.support.streams import tool_result


@pytest.mark.parametrize("large", [{"jsonrpc": "2.0", "method": "notifications/progress"}, {"jsonrpc": "1.0"}])
def test_a_limit_reached_in_a_batch_keeps_the_earlier_replies(deployment, large):
    tenant = deployment.tenant(actor_rate=2)
    calls = [message("tools/call", name="whoami") for _ in range(2)]
    *ran, refused, pong = tenant.caller().post([*calls, large | {"params": {"x": "x" * 9000}}, message("ping")]).json()
    assert [reply["id"] for reply in ran if "error" not in tool_result(reply)] == [call["id"] for call in calls]
    assert refused["error"]["data"]["error"] == "rate_limited"
    assert pong["result"] == {}
    assert tenant.audited("rate_limited") == 1


def test_a_batch_with_no_room_for_more_replies_refuses_the_rest_unrun(deployment):
    caller = deployment.tenant("", max_result_bytes=4_000_000).caller()
    query = {"statement": "select repeat('x', 3000) from generate_series(1, 1000)", "max_rows": 1000}
    replies = caller.post([message("tools/call", name="query", arguments=query) for _ in range(10)]).json()
    results = [tool_result(reply) for reply in replies]
    assert [result.get("error") for result in results] == [None] * 3 + ["busy"] * 7
    assert "not run" in results[-1]["hint"]
