"""A handshake upstream asks in mid-call, and a 2026 client answers in a new request."""

import sys

import pytest

from tests.support.streams import MODERN, Peer, tool_result
from tests.support.tools import eventually
from tests.support.upstreams import attach
from tests.upstreams.mock import DONE

FORM = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
IMPATIENT = """
from app.cli.main import main
from app.features.upstreams import suspended_calls as parking
parking.ANSWER_SECONDS, parking.BEAT_SECONDS = 1, 0.3
main()
"""


def asking(times, then):
    def act(it):
        it.stream()
        for number in range(times):
            it.event(id=number, method="elicitation/create", params=FORM)
            if number < times - 1:
                eventually(lambda: len(it.server.got("answer")) > number)  # noqa: B023
        then(it)

    return act


def reply_to(client, paused, action):
    answers = {key: {"action": action} for key in paused["inputRequests"]}
    return client.request("tools/call", name="up_act", requestState=paused["requestState"], inputResponses=answers)


def answers_at(mock):
    return [each.message["result"]["action"] for each in mock.got("answer")]


@pytest.fixture
def client(tenant, caller, legacy):
    attach(tenant, legacy.url)
    return Peer(caller, MODERN, elicitation={})


def test_a_replayed_state_neither_answers_the_next_question_nor_calls_again(tenant, client, legacy):
    legacy.acts["tools/call"] = asking(
        2, lambda it: eventually(lambda: legacy.got("answer")[1:]) and it.finish_with(DONE)
    )
    first = client.post(client.call("up_act")).json()["result"]
    stranger = Peer(tenant.caller("other", "writer"), MODERN, elicitation={})
    assert "another request" in stranger.post(reply_to(client, first, "accept")).json()["error"]["message"]

    second = client.post(reply_to(client, first, "accept")).json()["result"]
    assert "already" in tool_result(client.post(reply_to(client, first, "accept")).json())["message"]
    assert client.post(reply_to(client, second, "decline")).json()["result"]["content"] == DONE["content"]
    assert "already" in tool_result(client.post(reply_to(client, second, "accept")).json())["message"]
    assert (answers_at(legacy), len(legacy.got("tools/call"))) == (["accept", "decline"], 1)


def test_a_client_that_leaves_another_replica_cancels_the_call(client, legacy, replica):
    def report_and_hang(it):
        eventually(lambda: legacy.got("answer"))
        it.event(method="notifications/progress", params={"progress": 1}).hang()

    legacy.acts["tools/call"] = asking(1, report_and_hang)
    request = reply_to(client, client.post(client.call("up_act")).json()["result"], "accept")
    request["params"]["_meta"]["progressToken"] = 1
    with client.stream(request, via=replica) as stream:
        assert next(stream)["method"] == "notifications/progress"
    eventually(lambda: legacy.got("notifications/cancelled") and not legacy.open)


def test_a_call_ends_with_no_answer_or_with_its_process(own_deployment, legacy):
    gateway = own_deployment.serve(command=(sys.executable, "-c", IMPATIENT, "serve"))
    attach(tenant := own_deployment.tenant(), legacy.url)
    client = Peer(tenant.caller("w", "writer"), MODERN, elicitation={})
    legacy.acts["tools/call"] = asking(1, lambda it: it.hang())

    ignored = client.post(client.call("up_act")).json()["result"]
    eventually(lambda: legacy.got("notifications/cancelled") and not legacy.open)
    orphaned = client.post(client.call("up_act")).json()["result"]
    gateway.kill()
    gateway.start()
    for paused in (ignored, orphaned):
        assert tool_result(client.post(reply_to(client, paused, "accept")).json())["error"] == "upstream_unavailable"
    assert (answers_at(legacy), len(legacy.got("tools/call"))) == ([], 2)

    client.post(client.call("up_act"))
    gateway.stop()
    closed = [each.headers["mcp-session-id"] for each in legacy.got("DELETE")]
    assert legacy.got("tools/call")[-1].headers["mcp-session-id"] in closed
    assert "Traceback" not in gateway.log.read_text()
