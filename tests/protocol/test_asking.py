"""Elicitation, sampling and roots."""

import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import mcp_types
import pytest

from app.gateway.pipeline import MAX_OPEN_CALLS
from tests.protocol.server import COMMAND
from tests.support.client import Caller
from tests.support.gate import frozen
from tests.support.streams import MODERN, Peer, answer, tool_result
from tests.support.tools import eventually

ASK_NAME = "test_input_required_result_elicitation"
ASK_ALL = "test_input_required_result_multiple_inputs"
ACCEPTED = {"action": "accept", "content": {"name": "analyst"}}


async def test_one_handler_asks_the_official_client_through_round_robin(pair, proxy, era):
    async def elicit(_context, _params):
        return mcp_types.ElicitResult(**ACCEPTED)

    async def sample(_context, _params):
        return mcp_types.CreateMessageResult(role="assistant", content=mcp_types.TextContent(text="Hi"), model="m")

    async def roots(_context):
        return mcp_types.ListRootsResult(roots=[mcp_types.Root(uri="file:///project")])

    caller = Caller(proxy.mcp_url, pair.tenant().caller().token)
    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": roots}
    async with caller.official(era, **callbacks) as client:
        answers = json.loads((await client.call_tool(ASK_ALL)).content[0].text)
        rounds = json.loads((await client.call_tool("test_input_required_result_multi_round")).content[0].text)
    assert answers["user_name"] == ACCEPTED
    assert answers["greeting"]["content"]["text"] == "Hi"
    assert answers["client_roots"]["roots"] == [{"uri": "file:///project"}]
    assert rounds == [ACCEPTED, ACCEPTED]


@pytest.mark.parametrize("capabilities", [{}, {"elicitation": {"url": {}}}])
def test_a_client_without_the_capability_is_not_asked(pair, era, capabilities):
    peer = Peer(pair.tenant().caller(), era, **capabilities)
    reply = peer.post(peer.call(ASK_ALL)).json()
    assert tool_result(reply) == {"user_name": None, "greeting": None, "client_roots": None}


def test_a_client_that_cannot_read_a_stream_is_not_asked(pair):
    peer = Peer(pair.tenant().caller(), elicitation={})
    peer.headers["accept"] = "application/json"
    assert tool_result(peer.post(peer.call(ASK_NAME)).json()) == {"user_name": None}


def test_a_client_that_never_answers_gets_its_result_and_the_question_is_withdrawn(pair):
    impatient = pair.serve(command=COMMAND, ANSWER_SECONDS=0.3)
    peer = Peer(pair.tenant().caller(), elicitation={}, sampling={}, roots={})
    with peer.stream(peer.call(ASK_ALL), impatient) as stream:
        question, withdrawal, reply = stream
    impatient.stop()
    assert (withdrawal["method"], withdrawal["params"]["requestId"]) == ("notifications/cancelled", question["id"])
    assert tool_result(reply) == {"user_name": None, "greeting": None, "client_roots": None}


@pytest.mark.parametrize("answered_on", [0, 1])
@pytest.mark.parametrize(
    ("response", "seen"),
    [
        ({"result": ACCEPTED}, ACCEPTED),
        ({"result": {"action": "accept", "content": {"name": "é\0" * 50_000}}},) * 2,
        ({"error": {"code": -1, "message": "No."}}, None),
        ({"result": "yes"}, None),
    ],
    ids=["accepted", "too large for NOTIFY", "error", "not an object"],
)
def test_an_answer_reaches_the_process_that_asked(pair, answered_on, response, seen):
    peer = Peer(pair.tenant().caller(), elicitation={})
    with peer.stream(peer.call(ASK_NAME)) as stream:
        body = {"jsonrpc": "2.0", "id": next(stream)["id"], **response}
        assert peer.post(body, pair.gateways[answered_on]).status_code == 202
        assert tool_result(next(stream)) == {"user_name": seen and seen.get("result", seen)}


def test_only_the_owner_can_answer(pair):
    tenant = pair.tenant()
    peer = Peer(tenant.caller(), elicitation={})
    with peer.stream(peer.call(ASK_NAME)) as stream:
        question = next(stream)
        for stranger in (tenant.caller("colleague@example.com", "admin"), pair.tenant().caller()):
            for gateway in pair.gateways[:2]:
                assert stranger.via(gateway).post(answer(question, action="decline"), peer.headers).status_code == 404
                assert stranger.via(gateway).post(answer(question, action="decline")).status_code == 202
        peer.post(answer(question, **ACCEPTED), pair.gateways[1])
        assert tool_result(next(stream)) == {"user_name": ACCEPTED}
    assert pair.database.value("select count(*) from mailbox") == 0


@pytest.mark.parametrize("made_up", [1, "gatepost-1", "a.b", "é.é"])
def test_an_answer_to_no_question_is_not_stored(pair, made_up):
    assert pair.tenant().caller().post(answer({"id": made_up}, action="accept")).status_code == 202
    assert pair.database.value("select count(*) from mailbox") == 0


def test_request_state_works_on_any_process_for_its_own_caller_and_request(pair):
    tenant = pair.tenant()
    peer = Peer(tenant.caller(), MODERN, elicitation={})
    tool = "test_input_required_result_request_state"
    state = peer.post(peer.call(tool)).json()["result"]["requestState"]

    def resume(peer, name):
        request = peer.request("tools/call", name=name, requestState=state, inputResponses={"confirm": ACCEPTED})
        return peer.post(request, pair.gateways[1]).json()

    assert tool_result(resume(peer, tool)) == {"state": "state-ok"}
    assert "another request" in resume(peer, ASK_NAME)["error"]["message"]
    for stranger in (tenant.caller("colleague@example.com"), pair.tenant().caller()):
        assert "another request" in resume(Peer(stranger, MODERN, elicitation={}), tool)["error"]["message"]


def test_an_answer_whose_announcement_was_missed_is_still_found(pair):
    peer = Peer(pair.tenant().caller(), elicitation={})
    feeds = (
        "from pg_stat_activity where datname = current_database() and query like 'select pg_notify(''gatepost_beat%'"
    )
    with peer.stream(peer.call(ASK_NAME)) as stream:
        question = next(stream)
        with frozen(pair.gateways[0].process.pid):
            pair.database.execute(f"select pg_terminate_backend(pid, 5000) {feeds}")
            assert peer.post(answer(question, **ACCEPTED), pair.gateways[1]).status_code == 202
        assert tool_result(next(stream)) == {"user_name": ACCEPTED}


def test_a_shutdown_withdraws_an_open_question_and_still_answers_the_call(pair):
    leaving = pair.serve(command=COMMAND)
    peer = Peer(pair.tenant().caller(), elicitation={})
    with peer.stream(peer.call(ASK_NAME), leaving) as stream:
        question = next(stream)
        leaving.stop()
        withdrawal, reply = stream
    assert withdrawal["params"] == {"requestId": question["id"]}
    assert tool_result(reply) == {"user_name": None}


def test_calls_that_wait_for_answers_are_bounded_for_each_tenant(pair):
    peer = Peer(pair.tenant().caller(), elicitation={})
    with ExitStack() as held:
        for _ in range(MAX_OPEN_CALLS):
            connection = held.enter_context(closing(HTTPConnection("127.0.0.1", pair.gateways[0].port)))
            connection.request("POST", "/mcp", json.dumps(peer.call(ASK_NAME)), peer.caller.headers | peer.headers)
            assert held.enter_context(connection.getresponse()).headers["content-type"] == "text/event-stream"
        assert peer.caller.fail("whoami")["error"] == "busy"
        pair.tenant().caller().call("whoami")
    eventually(lambda: "error" not in peer.caller.attempt("whoami"))


@pytest.mark.parametrize("size", [9000, 200_000])
def test_a_member_with_no_calls_left_can_answer_what_it_was_asked(pair, size):
    peer = Peer(pair.tenant(actor_rate=1).caller(), elicitation={})
    with peer.stream(peer.call(ASK_NAME)) as stream:
        accepted = ACCEPTED | {"padding": "x" * size}
        assert peer.post(answer({"id": "never asked"}, **accepted)).status_code == 429
        assert peer.post(answer(next(stream), **accepted)).status_code == 202
        assert not next(stream)["result"].get("isError")
