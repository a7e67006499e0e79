"""A replica is killed, or restarted, behind nginx."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support import gate
from tests.support.client import message
from tests.support.deployment import Deployment
from tests.support.gate import Gate
from tests.support.nginx import is_listening, nginx
from tests.support.streams import MODERN, Peer, tool_result
from tests.support.tools import eventually


@pytest.fixture(scope="module")
def pair(cluster, tmp_path_factory):
    """Each test leaves both gateways running."""
    with Deployment(cluster, tmp_path_factory.mktemp("faults")) as deployment:
        deployment.serve()
        deployment.serve()
        yield deployment


@pytest.fixture(scope="module")
def proxy(pair):
    with nginx(*pair.gateways) as proxy:
        yield proxy


def test_kill_9_loses_only_the_calls_in_flight(pair, proxy, traffic):
    tenant, victim = pair.tenant(""), pair.gateways[0]
    peer = Peer(tenant.caller())
    with traffic(peer, proxy) as calls:
        victim.kill()
        calls.wait_for_answers()
        victim.start()
    assert calls.statuses <= {200, 502}
    assert len(calls.replies) - len(calls.answered) + len(calls.broken) <= 3
    calls.assert_answers_are_right_and_audited(tenant)
    assert tool_result(peer.post(peer.call("whoami"), victim).json())["tenant"] == tenant.name


def test_a_rolling_restart_fails_no_call_and_keeps_a_sessions_choices(pair, proxy, traffic):
    tenant = pair.tenant("")
    peer = Peer(tenant.caller())
    peer.post(peer.request("resources/subscribe", uri="pg://schema"))
    with traffic(peer, proxy) as calls:
        for gateway in pair.gateways:
            gateway.stop()
            gateway.start()
    assert (calls.statuses, calls.broken) == ({200}, [])
    calls.assert_answers_are_right_and_audited(tenant)
    with peer.stream(None, proxy) as stream:
        pair.database.execute(f"select pg_notify('gatepost', '{tenant.id} updated pg://schema')")
        assert next(stream)["params"] == {"uri": "pg://schema"}


def test_sigterm_ends_streams_and_lets_a_running_call_finish(pair):
    tenant, leaving = pair.tenant(gate.SCRIPT), pair.gateways[0]
    caller = tenant.caller()
    with (
        Peer(caller).listen() as handshake_stream,
        Peer(caller, MODERN).listen() as modern_stream,
        ThreadPoolExecutor() as threads,
        Gate(tenant.database) as closed,
    ):
        running = threads.submit(caller.rows, gate.STATEMENT)
        closed.wait_for(1)
        leaving.process.terminate()
        assert list(handshake_stream) == []
        assert [each["result"]["resultType"] for each in modern_stream] == ["complete"]
        assert leaving.process.poll() is None
    assert running.result() == [[1]]
    eventually(lambda: leaving.process.poll() is not None, 20)
    assert ("query", "ok") in tenant.audit()
    assert '"error"' not in leaving.log.read_text()
    leaving.start()


def test_a_call_sent_on_a_kept_connection_just_after_sigterm_is_answered(pair):
    caller, leaving = pair.tenant().caller(), pair.gateways[0]

    def ping(connection):
        connection.request("POST", "/mcp", json.dumps(message("ping")), caller.headers)
        with connection.getresponse() as reply:
            return "result" in json.load(reply), reply.will_close

    with closing(HTTPConnection("127.0.0.1", leaving.port)) as kept:
        assert ping(kept) == (True, False)
        leaving.process.terminate()
        eventually(lambda: not is_listening(leaving.port))
        assert ping(kept) == (True, True)
    leaving.stop()
    leaving.start()
