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
