import secrets
import time
from types import SimpleNamespace
from uuid import uuid4

import jwt
import pytest

from app.core import model
from app.core.errors import Unauthenticated
from app.core.events import Event, Events
from app.core.settings import Settings
from app.identity import issuer as issuer_module
from app.identity.cache import Cache
from app.identity.credential_status import CredentialStatus
from app.store import groups, members
from bench.issuer import AUDIENCE, FakeIssuer
from tests.support.client import Caller, http, message
from tests.support.tools import eventually, run
from tests.support.writable import writable_tenant


@pytest.fixture
def email():
    return f"{secrets.token_hex(4)}@example.com"


@pytest.fixture
def holder(oauth, issuer):
    return lambda sub, **claims: Caller(oauth.gateways[0].mcp_url, issuer.token(sub, **claims))


def tenant_with(oauth, actor, role="reader", **options):
    tenant = oauth.tenant()
    run(members.add(oauth.control, tenant.id, actor, role, **options))
    return tenant


def refusal(caller):
    response = caller.post(message("ping"))
    return response.status_code, response.json().get("error", {}).get("data", {}).get("reason")


def test_a_verified_email_ties_the_member_to_one_subject(oauth, holder, email):
    tenant = tenant_with(oauth, email)
    assert refusal(holder("a", email=email)) == (403, "not_a_member")
    assert refusal(holder("a", email=email, email_verified="false")) == (403, "not_a_member")
    me = holder(f"a{email}", email=email.upper(), email_verified=True, scope="openid email").call("whoami")
    assert (me["tenant"], me["actor"], me["scopes"]) == (tenant.name, email, ["db:read", "packs", "tasks"])
    assert refusal(holder("successor", email=email, email_verified=True)) == (403, "not_a_member")
    assert holder(f"a{email}", email="renamed@example.com", email_verified=True).call("whoami")["actor"] == email


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param(
            lambda name: {"sub": name, "uid": f"00u{name}", "cid": "0oa", "scp": ["openid", "packs"]}, id="okta"
        ),
        pytest.param(lambda name: {"sub": "pairwise", "oid": name, "tid": "t", "scp": "User.Read packs"}, id="entra"),
        pytest.param(lambda name: {"sub": name, "aud": [AUDIENCE, "https://x/userinfo"], "scope": "packs"}, id="auth0"),
        pytest.param(
            lambda name: {"sub": f"k{name}", "email": name, "email_verified": True, "scope": "packs"}, id="keycloak"
        ),
    ],
)
def test_each_providers_claims_are_read(oauth, holder, email, shape):
    tenant_with(oauth, email)
    me = holder(**shape(email)).call("whoami")
    assert (me["actor"], me["scopes"]) == (email, ["packs"])


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"aud": "other"}, "wrong_audience"),
        ({"aud": None}, "malformed"),
        ({"exp": None}, "malformed"),
        ({"iss": "https://other.example"}, "wrong_issuer"),
        ({"exp": 1}, "expired"),
        ({"nbf": 2**33}, "not_yet_valid"),
    ],
)
def test_bad_claims_are_refused(oauth, holder, email, claims, reason):
    tenant_with(oauth, email)
    assert refusal(holder(email, **claims)) == (401, reason)


def test_only_the_issuers_signature_counts(oauth, issuer, email):
    tenant_with(oauth, email)
    claims = jwt.decode(issuer.token(email), options={"verify_signature": False})
    with FakeIssuer() as other:
        forged = [
            other.token(kid=issuer.key_id, **claims),
            jwt.encode(claims, None, "none"),
            jwt.encode(claims, jwt.Key.load("k" * 32, "HS256")),
        ]
    assert {refusal(Caller(oauth.gateways[0].mcp_url, token)) for token in forged} == {(401, "bad_signature")}


def test_several_tenants_need_a_claim(oauth, holder, email):
    first, second, foreign = tenant_with(oauth, email), tenant_with(oauth, email), oauth.tenant()
    assert refusal(holder(email)) == (403, "several_tenants")
    assert holder(email, organization=first.name).call("whoami")["tenant"] == first.name
    assert holder(email, organization={second.name: {}}).call("whoami")["tenant"] == second.name
    assert refusal(holder(email, organization=foreign.name)) == (403, "not_a_member")


def test_another_tenants_invitation_counts_only_once_accepted(oauth, holder, email):
    inviter, home = tenant_with(oauth, email, origin="invited"), tenant_with(oauth, email)
    assert holder(email).call("whoami")["tenant"] == home.name
    accept = f"{oauth.gateways[0].url}/oauth/invitations/{inviter.name}"
    assert http.post(accept, headers=holder("stranger").headers).status_code == 404
    assert http.post(accept, headers=holder(email).headers).json()["tenant"] == inviter.name
    assert refusal(holder(email, jti="new")) == (403, "several_tenants")


def test_a_group_makes_the_member_for_as_long_as_it_is_claimed(oauth, holder, email):
    tenant = oauth.tenant()
    oauth.cli("group", "add", tenant.name, f"/{tenant.name}", "--role", "writer")
    person = holder(email, groups=["other", f"/{tenant.name}"])
    assert "db:write" in person.call("whoami")["scopes"]
    assert refusal(holder(email, groups=["other"])) == (403, "not_a_member")
    run(groups.add(oauth.control, tenant.id, f"/{tenant.name}", "reader"))
    eventually(lambda: "db:write" not in person.call("whoami")["scopes"], 3)
    run(members.change(oauth.control, tenant.id, email, suspended=True))
    eventually(lambda: refusal(person) == (401, "suspended"), 3)


def test_a_cached_jwt_still_expires(oauth, holder, email):
    tenant_with(oauth, email)
    caller = holder(email, exp=int(time.time()) + 3)
    assert caller.call("whoami")["actor"] == email
    eventually(lambda: refusal(caller) == (401, "expired"), 5)


def test_step_up_is_offered_only_where_it_can_help(oauth, holder, email):
    tenant = writable_tenant(oauth, "create table t (n int)")
    run(members.add(oauth.control, tenant.id, email, "writer"))
    run(members.add(oauth.control, tenant.id, f"reader.{email}"))
    write = {"statement": "insert into t values (1)"}
    response = holder(email, scope="db:read").post(message("tools/call", name="execute", arguments=write))
    assert response.status_code == 403
    assert 'error="insufficient_scope"' in response.headers["www-authenticate"]
    assert 'scope="db:read db:write"' in response.headers["www-authenticate"]
    assert holder(f"reader.{email}", scope="db:write db:read").fail("execute", **write)["error"] == "forbidden"


async def test_keys_follow_rotation_without_a_fetch_storm_and_outlast_an_outage(monkeypatch):
    with FakeIssuer() as fake:
        issuer = issuer_module.Issuer(fake.url, [AUDIENCE], Settings(_env_file=None))
        assert (await issuer.claims(fake.token("a")))["sub"] == "a"
        fake.rotate()
        assert (await issuer.claims(fake.token("b")))["sub"] == "b"
        for number in range(50):
            with pytest.raises(Unauthenticated, match="does not publish"):
                await issuer.claims(fake.token("c", kid=f"guess{number}"))
        assert fake.key_fetches == 2

        fake.is_down = True
        monkeypatch.setattr(issuer_module, "_UNKNOWN_KEY_SECONDS", 0)
        with pytest.raises(Unauthenticated):
            await issuer.claims(fake.token("c", kid="forces a failed fetch"))
        assert (await issuer.claims(fake.token("d")))["sub"] == "d"


def test_discovery_answers_only_where_oauth_is_on_offer(oauth, gateway):
    url, token_only = oauth.gateways[0].url, {"host": "tokens.example.com"}
    paths = ["oauth-protected-resource", "oauth-protected-resource/mcp", "oauth-authorization-server"]
    for path in paths:
        assert http.get(f"{url}/.well-known/{path}").status_code == 200
        assert http.get(f"{url}/.well-known/{path}", headers=token_only).status_code == 404
        assert http.get(f"{gateway.url}/.well-known/{path}").status_code == 404
    assert http.get(f"{url}/.well-known/{paths[1]}").json()["resource"] == f"{url}/mcp"
    assert f'resource_metadata="{url}/.well-known/{paths[1]}"' in http.post(f"{url}/mcp").headers["www-authenticate"]
    assert http.post(f"{url}/mcp", headers=token_only).headers["www-authenticate"] == 'Bearer realm="gatepost"'
    assert oauth.tenant().caller().post(message("ping"), token_only).status_code == 200


def test_connect_prints_the_form_that_fits(oauth):
    settings = oauth.settings | {"GATEPOST_PUBLIC_URL": "https://mcp.example.com"}
    assert "headers" not in oauth.cli("connect", **settings).stdout
    assert "https://tokens.example.com/mcp" in oauth.cli("connect", "--auth", "token", **settings).stdout
    assert "neither --token" in oauth.cli("connect", "curl", "--auth", "oauth", check=False).stderr


def test_a_jwt_that_was_cached_for_two_tenants_does_not_stop_either_being_forgotten():
    events = Events()
    cache = Cache(None, SimpleNamespace(is_current=True, on_gap=[]), events)
    first, second = (
        CredentialStatus(model.Caller(model.Tenant(uuid4(), n), "a", uuid4(), frozenset(), ""), None) for n in "ab"
    )
    for digest, standing in ((b"jwt", first), (b"jwt", second), (b"token", second)):
        cache.keep(digest, standing, cache.version)
    for standing in (first, second):
        events.publish(Event(standing.caller.tenant.id, "changed", ""))
    assert (cache.get(b"jwt"), cache.get(b"token")) == (None, None)
