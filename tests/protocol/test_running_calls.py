"""Cancellation, progress and logging."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from app.store import tokens
from tests.support import gate
from tests.support.gate import Gate
from tests.support.streams import MODERN, Peer, cancellation, tool_result
from tests.support.tools import eventually, run


@pytest.fixture
def tenant(pair):
    return pair.tenant(gate.SCRIPT)


def slow_query(peer, **params):
    return peer.request("tools/call", name="query", arguments={"statement": gate.STATEMENT}, **params)


@pytest.mark.parametrize("cancelled_on", [0, 1])
def test_a_cancel_sent_to_any_process_stops_the_query(pair, tenant, cancelled_on):
    peer = Peer(tenant.caller())
    with ThreadPoolExecutor() as threads, Gate(tenant.database) as closed:
        reply = threads.submit(peer.post, request := slow_query(peer))
        closed.wait_for(1)
        assert peer.post(cancellation(request), pair.gateways[cancelled_on]).status_code == 202
        assert reply.result().json()["error"]["code"] == -32800
        closed.wait_for(0)
    assert tenant.audit()[-1] == ("query", "cancelled")
    assert peer.caller.rows(gate.STATEMENT) == [[1]]


def test_only_the_session_that_made_a_call_can_cancel_it(pair, tenant):
    peer = Peer(tenant.caller())
    others = [Peer(caller) for caller in (peer.caller, tenant.caller("boss", "admin"), pair.tenant().caller())]
    with peer.stream(None) as notices, ThreadPoolExecutor() as threads, Gate(tenant.database) as closed:
        reply = threads.submit(peer.post, request := slow_query(peer))
        closed.wait_for(1)
        for gateway in pair.gateways[:2]:
            for other in others:
                assert other.post(cancellation(request), gateway).status_code == 202
            for other in others[1:]:
                assert other.caller.via(gateway).post(cancellation(request), peer.headers).status_code == 404
        # Events arrive in order, so this notice comes after every cancel.
        peer.caller.call("test_trigger_tool_change")
        next(notices)
        closed.open()
        assert tool_result(reply.result().json())["rows"] == [[1]]


def test_a_call_can_be_cancelled_after_another_with_its_id_has_ended(pair, tenant):
    caller = tenant.caller()
    request = slow_query(Peer(caller))
    with ThreadPoolExecutor() as threads, Gate(tenant.database) as closed:
        reply = threads.submit(caller.post, request)
        closed.wait_for(1)
        caller.post(request | {"method": "ping", "params": {}})
        caller.via(pair.gateways[1]).post(cancellation(request))
        assert reply.result().json()["error"]["code"] == -32800


def test_a_slow_query_reports_progress_and_stops_when_its_client_leaves(tenant, proxy, era):
    peer = Peer(tenant.caller(), era)
    with Gate(tenant.database) as closed:
        with peer.stream(slow_query(peer, _meta={"progressToken": "p"}), proxy) as stream:
            first, second = next(stream)["params"], next(stream)["params"]
            closed.wait_for(1)
        closed.wait_for(0)
    assert first["progressToken"] == "p"
    assert first["progress"] < second["progress"]
    eventually(lambda: ("query", "cancelled") in tenant.audit())


def test_revoking_a_token_stops_its_running_query(tenant):
    peer = Peer(tenant.caller(), MODERN)
    with ThreadPoolExecutor() as threads, Gate(tenant.database) as closed:
        reply = threads.submit(peer.post, slow_query(peer))
        closed.wait_for(1)
        run(tokens.revoke(tenant.control, peer.caller.token))
        assert reply.result().status_code == 401
        closed.wait_for(0)


@pytest.mark.parametrize(("level", "lines"), [("debug", 3), ("info", 3), ("error", 0)])
def test_the_log_level_holds_on_every_process(pair, era, level, lines):
    peer = Peer(pair.tenant().caller(), era)
    if not peer.is_modern:
        peer.post(peer.request("logging/setLevel", level=level))
    meta = {"io.modelcontextprotocol/logLevel": level} if peer.is_modern else {}
    with peer.stream(peer.request("tools/call", name="test_logging_tool", _meta=meta), pair.gateways[1]) as stream:
        assert [each.get("method") for each in stream] == ["notifications/message"] * lines + [None]
