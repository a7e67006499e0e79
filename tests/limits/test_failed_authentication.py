"""The throttle on bad credentials, and whose word is taken for a client's address."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.store import tokens
from app.transport.refusals import FAILURES_PER_ADDRESS
from tests.support.client import Caller, message
from tests.support.deployment import Deployment
from tests.support.tools import eventually, run


@pytest.fixture(scope="module")
def guarded(cluster, tmp_path_factory):
    """The first gateway trusts no proxy, and the second trusts loopback."""
    with Deployment(cluster, tmp_path_factory.mktemp("guarded")) as deployment:
        deployment.serve()
        deployment.serve(GATEPOST_TRUSTED_PROXIES="127.0.0.1,10.0.0.0/8")
        yield deployment


def guess(gateway, claimed_address):
    stranger = Caller(gateway.mcp_url, f"gp_{secrets.token_urlsafe(32)}")
    return stranger.post(message("ping"), {"x-forwarded-for": claimed_address})


def test_guessing_is_throttled_and_never_blocks_a_valid_token(guarded):
    gateway, tenant = guarded.gateways[0], guarded.tenant()
    revoked = tenant.caller()
    run(tokens.revoke(tenant.control, revoked.token))
    with ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(lambda n: guess(gateway, f"192.0.2.{n}"), range(FAILURES_PER_ADDRESS + 60)))
    assert sorted(reply.status_code for reply in replies) == [401] * FAILURES_PER_ADDRESS + [429] * 60
    assert all(int(reply.headers["retry-after"]) > 0 for reply in replies if reply.status_code == 429)
    logged = "select count(*), sum(count) from audit where outcome = 'unknown' and address = '127.0.0.1'"
    eventually(lambda: guarded.database.fetch(logged)[0][1] == len(replies))
    assert guarded.database.value(logged) <= 7
    eventually(lambda: gateway.log.read_text().count("authentication failed") == FAILURES_PER_ADDRESS)

    assert tenant.caller().call("whoami")["tenant"] == tenant.name
    revoked.post(message("ping"))
    assert (None, "revoked") in tenant.audit()


def test_guesses_from_many_addresses_leave_few_audit_records(guarded):
    gateway = guarded.gateways[1]
    with ThreadPoolExecutor(32) as threads:
        replies = list(threads.map(lambda n: guess(gateway, f"198.51.100.{n}"), range(200)))
    assert {reply.status_code for reply in replies} == {401}
    assert guarded.database.value("select count(*) from audit where address like '198.51.100.%'") == 60


@pytest.mark.parametrize(
    ("trusts_loopback", "forwarded", "address"),
    [
        (False, "192.0.2.1", "127.0.0.1"),
        (True, "192.0.2.1", "192.0.2.1"),
        (True, "192.0.2.9, 192.0.2.1, 10.1.1.1", "192.0.2.1"),
        (True, "10.1.1.1, 192.0.2.1", "192.0.2.1"),
        (True, "2001:db8::1", "2001:db8::1"),
        (True, "192.0.2.1, nonsense", "127.0.0.1"),
    ],
)
def test_forwarded_addresses_count_only_from_trusted_proxies(guarded, trusts_loopback, forwarded, address):
    tenant = guarded.tenant()
    tenant.caller().via(guarded.gateways[trusts_loopback]).post(message("tools/list"), {"x-forwarded-for": forwarded})
    assert tenant.audit("address") == [(address,)]


def test_a_forwarded_host_does_not_stand_in_for_the_real_one(guarded):
    caller = guarded.tenant().caller()
    assert caller.post(message("ping"), {"host": "other.example", "x-forwarded-host": "localhost"}).status_code == 421
