"""What a client can make the gateway hold before it has said who it is, or by never finishing."""

import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from app.server.http_connection import HEAD_SECONDS, MAX_NEW_CONNECTIONS
from tests.support import gate
from tests.support.client import http, message
from tests.support.tools import eventually

START = b"POST /mcp HTTP/1.1\r\nhost: localhost\r\n"
CHUNKED = "transfer-encoding: chunked"


def connect(gateway):
    return socket.create_connection(("127.0.0.1", gateway.port), timeout=HEAD_SECONDS + 10)


def post_head(caller, *lines):
    return START + "\r\n".join([f"authorization: Bearer {caller.token}", *lines, "", ""]).encode()


def status_of(gateway, request):
    with connect(gateway) as connection:
        connection.sendall(request)
        return int(connection.recv(65_536)[9:12])


def answer_to(gateway, request):
    with connect(gateway) as connection:
        connection.sendall(request)
        head, _, body = connection.recv(65_536).partition(b"\r\n\r\n")
    return int(head[9:12]), json.loads(body)["error"]["message"]


@pytest.mark.parametrize(
    "rest",
    [b"a: b\r\n" * 300 + b"\r\n", b"a: b\r\n" * 12_000, b"a: " + b"b" * 90_000],
    ids=["many", "endless", "long"],
)
def test_too_many_headers_are_refused(gateway, rest):
    assert answer_to(gateway, START + rest) == (431, "A request has at most 200 headers, of 65,536 bytes in all.")


def test_a_head_as_large_as_real_tokens_make_it_is_served(deployment):
    assert deployment.tenant().caller().post(message("ping"), {"cookie": "x" * 40_000}).status_code == 200


@pytest.mark.parametrize(("padding", "status"), [(54_000, 200), (65_000, 200), (65_536, 431)])
def test_a_body_does_not_count_towards_the_head_that_it_arrives_with(deployment, gateway, padding, status):
    body = json.dumps(message("ping", padding="x" * 50_000)).encode()
    head = post_head(deployment.tenant().caller(), f"x: {'y' * padding}", f"content-length: {len(body)}")
    assert status_of(gateway, head + body) == status


@pytest.mark.parametrize(
    "rest",
    [b"0\r\nx: " + b"y" * 90_000, b"0\r\n" + b"a: b\r\n" * 300 + b"\r\n", b"1;" + b"x" * 90_000],
    ids=["long trailer", "many trailers", "long extension"],
)
def test_trailers_and_chunk_extensions_count_as_headers(deployment, gateway, rest):
    assert status_of(gateway, post_head(deployment.tenant().caller(), CHUNKED) + rest) == 431


def test_endless_trailers_end_a_connection_that_has_had_its_answer(gateway):
    with connect(gateway) as connection:
        connection.sendall(START + f"{CHUNKED}\r\n\r\n0\r\nx: ".encode())
        received = connection.recv(65_536)
        connection.sendall(b"y" * 90_000)
        with suppress(ConnectionError):
            while more := connection.recv(65_536):
                received += more
    assert (received[9:12], received.count(b"HTTP/1.1")) == (b"401", 1)


def test_a_body_in_many_chunks_with_a_trailer_is_served(deployment, gateway):
    body = json.dumps(message("ping", padding="x" * 30_000)).encode()
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\nx: y\r\n\r\n"
    assert status_of(gateway, post_head(deployment.tenant().caller(), CHUNKED) + chunks) == 200


def test_a_trailer_is_not_taken_for_a_header(deployment, gateway):
    trailer = f"authorization: Bearer {deployment.tenant().caller().token}"
    assert status_of(gateway, START + f"{CHUNKED}\r\n\r\n0\r\n{trailer}\r\n\r\n".encode()) == 401


def test_a_request_that_is_never_finished_has_a_deadline_and_a_running_call_has_none(deployment, gateway):
    tenant = deployment.tenant(gate.SCRIPT)
    body = json.dumps(message("tools/call", name="query", arguments={"statement": gate.STATEMENT})).encode()
    request = post_head(tenant.caller(), f"content-length: {len(body)}") + body
    with connect(gateway) as first, connect(gateway) as second:
        with gate.Gate(tenant.database) as closed:
            first.sendall(request)
            second.sendall(request)
            closed.wait_for(2)
            first.sendall(b"\r\n")
            second.sendall(START)
            refusal = answer_to(gateway, START)
        assert refusal == (408, f"The request was not complete after {HEAD_SECONDS} s. Send it again.")
        assert first.recv(65_536)[9:12] == second.recv(65_536)[9:12] == b"200"


def test_a_few_requests_can_be_pipelined_and_thousands_cannot(gateway):
    def replies(count):
        received = b""
        with connect(gateway) as connection, suppress(ConnectionError):
            connection.sendall(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n" * count)
            while received.count(b'"ok"') < count and (more := connection.recv(65_536)):
                received += more
        return received.count(b'"ok"')

    assert replies(10) == 10
    assert replies(2000) < 2000


def test_unfinished_bodies_use_up_only_their_own_tenants_memory(deployment, gateway):
    tenant, neighbour = deployment.tenant(), deployment.tenant("").caller()
    caller, large = tenant.caller(), message("ping", padding="x" * 900_000)
    head = START + f"authorization: Bearer {caller.token}\r\ncontent-length: 1000000\r\n\r\n".encode()
    with ExitStack() as stack:
        # One at a time, since several that are refused together would make room again.
        for _ in range(60):
            stack.enter_context(connect(gateway)).sendall(head + b" " * 999_999)
            if (refusal := caller.post(large)).status_code == 429:
                break
        assert (refusal.json()["error"]["data"]["error"], refusal.headers["retry-after"]) == ("busy", "1")
        assert neighbour.post(large).status_code == caller.post(message("ping")).status_code == 200
    eventually(lambda: caller.post(large).status_code == 200)
    assert tenant.audited("busy")


@pytest.mark.parametrize(("count", "sent"), [(300, 63_000), (600, 0)])
def test_strangers_unfinished_forms_are_shed_and_take_nothing_from_tenants(own_deployment, count, sent):
    gateway, caller = own_deployment.serve(), own_deployment.tenant().caller()
    body = json.dumps(message("ping", padding="x" * 900_000)).encode()
    form = b"POST /signin HTTP/1.1\r\nhost: localhost\r\ncontent-length: 63001\r\n\r\n" + b"a" * sent
    caller.call("whoami")  # Until its token is known, an upload is a stranger's too.
    with ExitStack() as stack:
        upload = stack.enter_context(connect(gateway))
        upload.sendall(post_head(caller, f"content-length: {len(body)}") + body[:-1])
        strangers = [stack.enter_context(connect(gateway)) for _ in range(count)]
        for stranger in strangers:
            stranger.sendall(form)
        assert strangers[0].recv(65_536)[9:12] == b"503"
        upload.sendall(body[-1:])
        assert upload.recv(65_536)[9:12] == b"200"


def test_large_bodies_that_arrive_together_stay_whole(deployment):
    caller = deployment.tenant("").caller()
    texts = [f"{n}" * (n * 25_000) for n in range(1, 9)]
    with ThreadPoolExecutor(8) as threads:
        rows = threads.map(lambda text: caller.rows("select length($1::text), right($1, 1)", text), texts)
    assert list(rows) == [[[len(text), text[0]]] for text in texts]


def test_a_message_of_little_but_brackets_is_refused_unread(deployment, gateway):
    reply = deployment.tenant().caller().post(message("ping", x=[[]] * 200_000))
    assert (reply.status_code, reply.json()["error"]["data"]["error"]) == (413, "too_large")
    assert http.get(f"{gateway.url}/healthz").is_success


def test_the_oldest_of_too_many_new_connections_makes_room(deployment, gateway):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    caller = deployment.tenant().caller()
    with ExitStack() as stack:
        oldest, *_ = (stack.enter_context(connect(gateway)) for _ in range(MAX_NEW_CONNECTIONS + 1))
        assert oldest.recv(100).startswith(b"HTTP/1.1 503")
        assert caller.post(message("ping")).status_code == 200
