import asyncio
import base64
import http.client as raw_http
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg
import pytest

from app.aio.fair_semaphore import FairSemaphore
from app.core.errors import Failure
from app.store import groups, tokens
from app.store.control import POOL_SIZE
from app.transport.refusals import FAILURES_PER_ADDRESS
from tests.oauth.flow import CALLBACK, Flow, register
from tests.support.client import Caller, http, message
from tests.support.tools import eventually, run

ODD_VALUES = ["", "\0", "é\u202e", b"\xed\xa0\x80\xff", "x" * 9000, "http://[", "\r\nx: y"]


@pytest.fixture
def flow(oauth):
    tenant = oauth.tenant()
    return Flow(oauth, tenant, tenant.caller().token)


def variations(fields):
    return [urlencode(fields | {name: value}) for name in fields for value in ODD_VALUES]


def test_no_odd_parameter_is_a_server_error_or_reaches_the_log(flow):
    code, issued, client_id = flow.consent()["code"], flow.complete(), flow.client["client_id"]
    for query in variations(dict(parse_qsl(urlsplit(flow.path(scope="db:read")).query))):
        assert flow.visitor.get(f"/oauth/authorize?{query}").status_code in {200, 400}, query
    for path in ("/signin", "/signin/sso", "/signin/callback", "/signin/tenant", "/signin/operator"):
        for query in variations({"next": "/console", "code": code}):
            assert flow.visitor.get(f"{path}?{query}").status_code < 500, (path, query)
    by_code = {"grant_type": "authorization_code", "code": code, "code_verifier": "x", "redirect_uri": CALLBACK}
    for path, form in [
        ("token", by_code | {"client_id": client_id, "resource": ""}),
        ("token", {"grant_type": "client_credentials", "client_id": "tok_", "client_secret": issued["refresh_token"]}),
        ("revoke", {"client_id": client_id, "token": "x"}),
    ]:
        for body in variations(form):
            assert http.post(f"{flow.gateway.url}/oauth/{path}", content=body).status_code < 500, body
    logged = flow.gateway.log.read_text()
    assert not any(each in logged for each in (code, issued["access_token"], issued["refresh_token"], "Traceback"))


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        (b"/signin", {"cookie": b'gatepost="\\001\xff"'}),
        (b"/oauth/token", {"authorization": b"Basic \xff"}),
        (b"/oauth/token", {"authorization": b"Basic ADp4"}),
        (b"/oauth/invitations/%00", {"authorization": b"Bearer \xff.\xff.\xff"}),
    ],
)
def test_odd_headers_are_not_server_errors(oauth, target, headers):
    connection = raw_http.HTTPConnection("127.0.0.1", oauth.gateways[0].port)
    method = "GET" if "cookie" in headers else "POST"
    connection.request(method, target.decode(), "grant_type=refresh_token", headers)
    assert connection.getresponse().status < 500
    connection.close()


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b"[" * 30_000, b'{"redirect_uris": {"a": 1}}', b" " * 70_000])
def test_odd_registrations_are_refused(oauth, body):
    assert http.post(f"{oauth.gateways[0].url}/oauth/register", content=body).status_code in {400, 413}


def test_odd_jwts_are_refused(oauth, issuer):
    group = secrets.token_hex(4)
    run(groups.add(oauth.control, oauth.tenant().id, group, "reader"))
    nested = base64.urlsafe_b64encode(b'{"alg":' + b"[" * 20_000).decode().rstrip("=")
    odd = [f"{nested}.e30.", "eyJ.e30.", issuer.token("a", kid="\0")]
    odd += [issuer.token(sub, groups=[group]) for sub in ("", "\0", "\ud800", "x" * 3000)]
    odd += [issuer.token("a", organization=value, groups=value) for value in ("\0", "\ud800", 5, [[]])]
    odd += [issuer.token("a", exp=value) for value in ("soon", [], 10**400)]
    for token in odd:
        assert Caller(oauth.gateways[0].mcp_url, token).post(message("ping")).status_code in {401, 403}, token[:200]


@pytest.mark.parametrize("target", [b"/oauth/authorize?state=\xff", b"/signin?next=\xff", b"/\xff/", b"/signin/?\xff"])
def test_raw_bytes_in_an_address_are_not_server_errors(oauth, target):
    with socket.create_connection(("127.0.0.1", oauth.gateways[0].port), 10) as connection:
        connection.sendall(b"GET " + target + b" HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert int(connection.recv(100).split()[1]) < 500


def test_an_outage_is_an_oauth_error_that_says_to_retry(oauth):
    oauth.database.execute(
        """create function refuse() returns trigger language plpgsql as $$ begin raise disk_full; end $$;
           create trigger refuse before insert on oauth_client execute function refuse()"""
    )
    answer = register(oauth.gateways[0])
    oauth.database.execute("drop function refuse cascade")
    assert (answer.status_code, answer.json()["error"]) == (503, "temporarily_unavailable")


def test_a_repeated_parameter_is_refused(flow):
    assert flow.visitor.get(f"{flow.path()}&state=again").status_code == 400
    assert flow.token(grant_type="refresh_token", refresh_token=["a", "b"])["error"] == "invalid_request"


def test_consent_after_the_session_has_ended_comes_back_to_consent(flow):
    flow.visitor.post("/signout")
    assert "next=%2Foauth%2Fauthorize" in flow.visitor.post(flow.path(), answer="allow").headers["location"]


def test_an_agent_needs_its_secret_to_revoke(oauth):
    tenant = oauth.tenant()
    tenant.token("bot", is_agent=True)
    agent = run(tokens.issue(oauth.control, tenant.id, "bot", "client", (), timedelta(hours=1)))
    url, own = f"{oauth.gateways[0].url}/oauth", (agent.id, agent.secret)
    token = http.post(f"{url}/token", data={"grant_type": "client_credentials"}, auth=own).json()["access_token"]
    assert http.post(f"{url}/revoke", data={"token": token}, auth=(agent.id, "wrong")).status_code == 401
    assert http.post(f"{url}/revoke", auth=own).json()["error"] == "invalid_request"
    assert http.post(f"{url}/revoke", data={"token": token}, auth=own).is_success
    eventually(lambda: Caller(oauth.gateways[0].mcp_url, token).refusal() == "revoked", 3)


def test_the_registration_limit_holds_for_a_burst_from_one_ipv6_network(oauth):
    with ThreadPoolExecutor(10) as pool:
        answers = pool.map(lambda n: register(oauth.gateways[n % 2], f"2001:db8::{n}"), range(30))
    assert sorted(answer.status_code for answer in answers) == [201] * 20 + [429] * 10


def test_a_member_cannot_consent_without_end(oauth, flow):
    for _ in range(60):
        run(tokens.issue(oauth.control, flow.tenant.id, "agent@example.com", "grant", (), timedelta(hours=1)))
    assert flow.visitor.post(flow.path(), answer="allow", scope="db:read", tenant=flow.tenant.name).status_code == 429


def test_a_neighbours_guesses_do_not_keep_a_client_from_refreshing(oauth, issuer):
    url, address = oauth.gateways[0].mcp_url, {"x-forwarded-for": "192.0.2.7"}
    guesses = (Caller(url, "guess").post(message("ping"), address) for _ in range(2 * FAILURES_PER_ADDRESS + 2))
    assert any(answer.status_code == 429 for answer in guesses)
    assert Caller(url, issuer.token("a", exp=1)).post(message("ping"), address).status_code == 401


@contextmanager
def clients_locked(oauth):
    holder = run(asyncpg.connect(oauth.database.url))
    run(holder.execute("begin; lock table oauth_client"))
    try:
        yield lambda: run(holder.fetchval("select count(*) from pg_locks where relation = 'oauth_client'::regclass"))
    finally:
        run(holder.close())


def test_strangers_cannot_take_the_control_pool(oauth, flow):
    caller, form = flow.tenant.caller(), {"grant_type": "refresh_token"}
    with ThreadPoolExecutor(2 * POOL_SIZE) as pool, clients_locked(oauth) as locks:
        flood = [
            pool.submit(http.post, f"{flow.gateway.url}/oauth/token", data=form, headers={"x-forwarded-for": "::7"})
            for _ in range(2 * POOL_SIZE)
        ]
        eventually(lambda: locks() > 2)
        assert caller.call("whoami")["tenant"] == flow.tenant.name
        assert flow.visitor.get("/signin").status_code == 200
        assert not any(each.done() for each in flood)


async def test_a_wait_for_a_turn_ends_and_gives_its_place_back():
    shared = FairSemaphore(total=1, each=1, timeout=0.01)
    async with shared.take("first"):
        with pytest.raises(Failure, match="Too many"):
            await shared.take("second").__aenter__()
    async with asyncio.timeout(5), shared.take("second"):
        pass
