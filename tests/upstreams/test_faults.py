"""An upstream that misbehaves gets one attempt at a call, and leaves nothing behind."""

import gzip
import json
import socket
from contextlib import ExitStack

import pytest

from app.core.errors import Failure
from app.features.upstreams import remotes
from tests.support.client import message
from tests.support.streams import MODERN, Peer, answer, tool_result
from tests.support.tools import eventually
from tests.support.upstreams import attach
from tests.upstreams.mock import DONE, TOOL, Mock

NOTICE = b'data: {"method":"notifications/progress","params":{"progress":1,"message":"%b"}}\n\n' % (b"x" * 1000)
FORM = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
UNAVAILABLE = {
    "garbage": lambda it: it.raw(b"\xff<html>"),
    "a list": lambda it: it.raw(b"[1]"),
    "too deep": lambda it: it.raw(b"[" * 5000),
    "not HTTP": lambda it: it.wfile.write(b"hush-hush\r\n\r\n"),
    "nothing": lambda it: None,
    "accepted": lambda it: it.raw(b"", 202),
    "cut short": lambda it: it.raw(b"{", content_length="99"),
    "wrong id": lambda it: it.stream().event(id="other", result=DONE),
    "redirect": lambda it: it.raw(b"", 307, location=it.server.url),
    "compressed": lambda it: it.raw(gzip.compress(b"{}"), content_encoding="gzip"),
    "crash": lambda it: it.raw(b"hush-hush", 500),
    "its own internal error": lambda it: it.error(-32603, f"{it.headers['authorization']}, or hush-hush, is wrong"),
    "no content": lambda it: it.result({"content": None}),
    "no type": lambda it: it.result({"content": [{"text": "a"}]}),
    "no URI": lambda it: it.result({"content": [{"type": "resource", "resource": {}}]}),
    "bad meta": lambda it: it.result(DONE | {"_meta": [1]}),
    "garbage event": lambda it: it.stream(b"data: {\n\n").hang(),
}
TOO_LARGE = {
    "endless body": lambda it: it.raw(b"") or it.repeat(b" " * 9000),
    "endless line": lambda it: it.stream().repeat(b"x" * 9000),
    "endless event": lambda it: it.stream().repeat(b"data: x\n" * 900),
    "endless notices": lambda it: it.stream().repeat(NOTICE),
    "endless blank lines": lambda it: it.stream().repeat(b"\n" * 9000),
}


@pytest.fixture(autouse=True)
def no_error_is_logged(gateway, tenant):
    before = gateway.log.stat().st_size
    yield
    logged = gateway.log.read_bytes()[before:].decode()
    assert "hush" not in logged
    assert "app/features/upstreams" not in logged


def test_a_broken_answer_fails_once_and_frees_its_connection(tenant, caller, mock):
    attach(tenant, f"{mock.url}?key=hush", headers={"authorization": "Bearer hush-hush"}, max_bytes=20_000, timeout=20)
    for code, faults in (("upstream_unavailable", UNAVAILABLE), ("too_large", TOO_LARGE)):
        for name, mock.acts["tools/call"] in faults.items():
            mock.heard.clear()
            failure = caller.fail("up_act")
            assert (failure["error"], len(mock.got("tools/call"))) == (code, 1), name
            assert "hush" not in str(failure), name
            eventually(lambda: not mock.open)


@pytest.mark.parametrize("step", ["initialize", "notifications/initialized", "tools/call"])
def test_a_hang_at_any_step_ends_with_the_timeout(tenant, caller, legacy, step):
    attach(tenant, legacy.url, timeout=0.3)
    legacy.acts[step] = lambda it: it.hang()
    assert "within 0.3 s" in caller.fail("up_act")["message"]
    eventually(lambda: not legacy.open)


def test_what_a_stream_may_hold_besides_its_answer(tenant, caller, mock):
    def act(it):
        it.stream(b"\xef\xbb\xbf: hello\r\n\r\nid: 1\ndata:\n\nevent: ping\ndata: alive\n\n", set_cookie="who=first")
        it.event(method="notifications/progress", params={"progress": 1, "total": "all", "message": [1]})
        it.event(method="notifications/message", params=[1]).event(method=None).event(id="other", result={})
        exact = b'{"content":[],"_meta":{"n":0.12345678901234567890123}}'
        it.wfile.write(b'event: message\r\ndata: {"id":%d,\r\ndata: "result":%b}\r\n\r\n' % (it.message["id"], exact))
        it.hang()

    attach(tenant, mock.url)
    mock.acts["tools/call"] = act
    for _ in range(2):
        text = caller.post(message("tools/call", name="up_act", _meta={"progressToken": "p"})).text
        assert '"params":{"progressToken":"p","progress":1}' in text
        assert '"n":0.12345678901234567890123' in text
    assert not any("cookie" in each.headers for each in mock.heard)
    eventually(lambda: not mock.open)


@pytest.mark.parametrize(
    ("refuse", "attempts"),
    [
        (lambda it: it.raw(b"", 404), 2),
        (lambda it: it.error(-32000, "Bad Request: No valid session ID provided", 400), 2),
        (lambda it: it.error(-32602, "Sent, but for an unknown session id", 400), 1),
        (lambda it: it.error(-32602, "Charged, but there is no such order", 404), 1),
    ],
)
def test_only_a_call_refused_for_its_session_is_sent_again(tenant, caller, legacy, refuse, attempts):
    attach(tenant, legacy.url)
    legacy.acts["tools/call"] = refuse
    caller.rpc("tools/call", name="up_act")
    assert len(legacy.got("tools/call")) == attempts


def test_an_upstreams_own_errors_pass(tenant, caller, mock, era):
    attach(tenant, mock.url)
    status, missing = (400, -32602) if era == MODERN else (200, -32002)
    mock.acts["prompts/get"] = lambda it: it.error(-32602, "Say what?", status)
    mock.acts["resources/read"] = lambda it: it.error(missing, "No such page", status)
    mock.acts["tools/call"] = lambda it: it.error(-32042, "Sign in", data={"elicitations": []})
    assert caller.rpc("prompts/get", name="up_say")["error"] == {"code": -32602, "message": "up: Say what?"}
    assert caller.rpc("tools/call", name="up_act")["error"]["data"] == {"elicitations": []}
    for client, code in ((Peer(caller), -32002), (Peer(caller, MODERN), -32602)):
        error = client.post(client.request("resources/read", uri="upstream://up/x://a?b=c#d")).json()["error"]
        assert (error["code"], error["data"]["error"]) == (code, "not_found")
    assert mock.got("resources/read")[0].message["params"]["uri"] == "x://a?b=c#d"


def test_questions_of_a_2026_upstream_are_checked_and_bounded(tenant, caller):
    def asking(**params):
        asked = {"q": {"method": "elicitation/create", "params": params}}
        needed = {"resultType": "input_required", "inputRequests": asked}
        return lambda it: it.result(DONE if params["mode"] == "url" and "inputResponses" in str(it.message) else needed)

    with Mock(MODERN) as mock:
        attach(tenant, mock.url)
        client = Peer(caller, elicitation={"url": {}})
        mock.acts["tools/call"] = asking(mode=["form"])
        assert "needs input" in tool_result(client.post(client.call("up_act")).json())["message"]
        mock.acts["tools/call"] = asking(mode="form", **FORM)
        assert "20 times" in tool_result(client.post(client.call("up_act")).json())["message"]

        mock.acts["tools/call"] = asking(mode="url", message="Sign in", url=mock.url)
        with client.stream(client.call("up_act")) as stream:
            question = next(stream)
            assert question["params"]["elicitationId"], "the handshake era needs one"
            client.post(answer(question, action="accept"))
            assert next(stream)["result"] == DONE


def test_the_side_stream_survives_notices_that_outlast_their_call(tenant, caller, legacy):
    def act(it):
        side = eventually(lambda: legacy.got("GET"))[0]
        for _ in range(20):
            side.event(method="notifications/message", params={"level": "error", "data": "late"})
        it.result(DONE)

    def ask(it):
        legacy.got("GET")[0].event(id="q", method="elicitation/create", params=FORM)
        eventually(lambda: legacy.got("answer"))
        it.result(DONE)

    attach(tenant, legacy.url)
    legacy.acts |= {"GET": lambda it: it.stream().hang(), "tools/call": act}
    client = Peer(caller, elicitation={})
    for _ in range(10):
        assert "done" in client.post(client.call("up_act")).text
    legacy.acts["tools/call"] = ask
    with client.stream(client.call("up_act")) as stream:
        client.post(answer(next(each for each in stream if "id" in each), action="accept"))
        assert next(each for each in stream if "id" in each)["result"] == DONE


def test_a_bad_entry_is_left_out_and_a_huge_list_is_cut(tenant, caller, mock):
    bad = [None, {}, {"name": 1}, TOOL | {"name": "a b\0"}, {"name": "x", "inputSchema": []}, TOOL | {"execution": 1}]
    exact = {"name": "exact", "inputSchema": {"type": "object", "maximum": 10**30 + 1}}
    mock.acts["tools/list"] = lambda it: it.result({"tools": [*bad, exact, TOOL]})
    mock.acts["prompts/list"] = lambda it: it.result({"prompts": [0] * 500_000})
    mock.acts["resources/list"] = lambda it: it.result({"resources": [], "nextCursor": "again"})
    notes = attach(tenant, mock.url)
    assert len(notes) < 100
    assert "Only the first 2,000 prompts are offered." in notes
    assert [name for name in caller.tools() if name.startswith("up_")] == ["up_exact", "up_act"]
    assert str(10**30 + 1) in caller.post(message("tools/list")).text


def test_slow_upstreams_leave_room_for_other_tools_and_tenants(deployment, gateway, tenant, caller):
    def start_calls(name, number):
        body = json.dumps(message("tools/call", name=f"{name}_act"))
        head = f"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1:{gateway.port}\r\nauthorization: Bearer {caller.token}"
        expected = len(slow.got("tools/call")) + number
        for _ in range(number):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
            connection.sendall(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: len(slow.got("tools/call")) == expected, 30)

    other = deployment.tenant()
    with Mock(MODERN) as slow, ExitStack() as stack:
        stack.callback(deployment.database.fetch, "delete from upstream where tenant_id = $1", other.id)
        for owner, name in ((tenant, "a"), (tenant, "b"), (tenant, "c"), (other, "a")):
            attach(owner, slow.url, name, timeout=30)
        slow.acts["tools/call"] = lambda it: it.result(DONE) if it.message["params"]["arguments"] else it.hang()
        start_calls("a", remotes.MAX_CALLS)
        assert caller.fail("a_act", quick=True)["error"] == "busy"
        assert caller.call("b_act", quick=True) == "done"
        start_calls("b", remotes.MAX_CALLS)
        start_calls("c", remotes.MAX_TENANT_CALLS - 2 * remotes.MAX_CALLS)
        assert caller.fail("c_act", quick=True)["error"] == "busy"
        assert "c_act" in caller.tools()
        assert other.caller("w", "writer").call("a_act", quick=True) == "done"
        stack.close()
        eventually(lambda: not slow.open, 30)
        eventually(lambda: caller.attempt("a_act", quick=True) == "done")


@pytest.mark.parametrize("name", ["up_more", "u", "up-more"])
def test_one_upstream_cannot_take_anothers_names(tenant, legacy, name):
    attach(tenant, legacy.url, "up")
    attach(tenant, legacy.url, "u_p")
    if name == "up-more":
        assert "with 1 tool and" in attach(tenant, legacy.url, name)[-1]
    else:
        with pytest.raises(Failure, match="clash"):
            attach(tenant, legacy.url, name)


def test_an_unsafe_address_is_refused_before_any_contact(tenant, legacy):
    port = legacy.server_port
    # 127.1 leads to the mock, but is not a name that the gateway knows as loopback.
    addresses = f"http://127.1:{port}", f"http://a:b@127.0.0.1:{port}", f"ftp://127.0.0.1:{port}", ""
    for address in (*addresses, f"http://127.0.0.1:{port + 65536}", f"https://127.0..1:{port}"):
        with pytest.raises(Failure, match="URL"):
            attach(tenant, address)
    assert not legacy.heard
