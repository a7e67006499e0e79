"""What somebody keeps once the reason for their access has gone: nothing."""

import secrets
import time
from datetime import timedelta

import pytest
from starlette.responses import Response

from app.core.errors import Failure
from app.core.events import Events
from app.core.model import Scope
from app.identity import memberships
from app.identity.authenticator import Authenticator
from app.identity.person import Person
from app.manage.tokens import revoke
from app.store import groups, members, tokens
from app.store.feed import Feed
from app.web import sessions
from tests.oauth.flow import Flow
from tests.support.client import Caller, http
from tests.support.tools import eventually, run


class Employee:
    """Signed in through the group `staff`, with a browser session, a grant, and tokens for themselves and a bot."""

    def __init__(self, oauth, issuer):
        self.oauth, self.issuer, self.name, self.tenant = oauth, issuer, secrets.token_hex(4), oauth.tenant()
        self.staff, self.guests = f"staff-{self.name}", f"guests-{self.name}"
        control, events = oauth.control, Events()
        run(groups.add(control, self.tenant.id, self.staff, "admin"))
        person = Person(issuer.url.rstrip("/"), self.name, self.name, None, [self.staff], None, False, time.time() - 60)
        member_id = run(memberships.enter(control, person, *run(memberships.find(control, person))))
        authenticator = Authenticator(control, Feed(control, events), events)
        browsers = sessions.Sessions(control, authenticator, is_https=False)
        visitor = run(browsers.start(Response(), sessions.Visitor(""), "person", person=person))
        run(browsers.choose(visitor, member_id))
        self.flow = Flow(oauth, self.tenant, None)
        self.flow.visitor.http.cookies.set("gatepost", visitor.cookie)
        self.issued = self.flow.complete()
        me = run(authenticator.member(member_id, "sso")).admitted()
        self.own, self.bot = (self.tenant.caller(actor, issuer=me) for actor in (self.name, "bot"))

    def jwt(self, *names, age=0, **claims):
        token = self.issuer.token(self.name, groups=names or None, iat=int(time.time()) - age, **claims)
        return Caller(self.oauth.gateways[0].mcp_url, token)

    def loses_everything(self):
        held = self.own, self.bot, self.flow.caller(self.issued)
        eventually(lambda: all(each.refusal() == "revoked" for each in held), 3)
        eventually(lambda: self.flow.refresh(self.issued).get("error") == "invalid_grant", 3)
        return self.flow.visitor.get(self.flow.path()).headers["location"].startswith("/signin")


@pytest.fixture
def employee(oauth, issuer):
    return Employee(oauth, issuer)


def test_removing_a_mapping_ends_everything_and_spares_other_tenants(oauth, employee):
    other = oauth.tenant()
    run(groups.add(oauth.control, other.id, employee.staff, "reader"))
    assert employee.jwt(employee.staff, organization=other.name).refusal() is None
    elsewhere = other.caller(employee.name)
    run(groups.remove(oauth.control, employee.tenant.id, employee.staff))
    assert employee.loses_everything()
    assert elsewhere.refusal() is None
    with pytest.raises(Failure, match="no longer in a mapped group"):
        employee.tenant.caller(employee.name)
    run(members.add(oauth.control, employee.tenant.id, employee.name))
    assert employee.tenant.caller(employee.name).refusal() is None
    assert employee.own.refusal() == "revoked"


def test_leaving_a_group_ends_everything_and_an_older_jwt_cannot_undo_it(employee):
    older = employee.jwt(employee.staff, age=30)
    assert older.refusal() is None
    assert employee.jwt(age=20).refusal() == "not_a_member"
    assert employee.loses_everything()
    eventually(lambda: older.refusal() == "not_a_member", 3)
    assert employee.jwt(employee.staff).refusal() is None
    assert employee.own.refusal() == "revoked"


def test_the_role_follows_the_best_group_that_is_left(oauth, employee):
    run(groups.add(oauth.control, employee.tenant.id, employee.guests, "reader"))
    assert "admin" in employee.jwt(employee.staff, employee.guests).call("whoami")["scopes"]
    run(groups.remove(oauth.control, employee.tenant.id, employee.staff))
    eventually(lambda: employee.own.call("whoami")["scopes"] == ["db:read", "packs", "tasks"], 3)
    assert employee.bot.refusal() == "revoked"
    with pytest.raises(Failure, match="comes from a group"):
        run(members.change(oauth.control, employee.tenant.id, employee.name, role="admin"))


def test_a_group_member_must_come_back_to_the_provider_within_a_week(oauth, employee):
    held = run(tokens.listing(oauth.control, employee.tenant.id, employee.name))
    assert [each["expires_at"] - each["created_at"] for each in held] == [timedelta(days=7)] * 2


def test_leaving_does_not_accept_a_waiting_invitation(oauth, employee):
    inviter = oauth.tenant()
    run(members.add(oauth.control, inviter.id, employee.name, origin="invited"))
    assert employee.jwt().refusal() == "not_a_member"
    accept = f"{oauth.gateways[0].url}/oauth/invitations/{inviter.name}"
    assert http.post(accept).json()["error"] == "invalid_token"
    assert http.post(accept, headers=employee.jwt().headers).is_success
    assert employee.jwt(jti="new").call("whoami")["tenant"] == inviter.name


def test_suspending_an_admin_who_used_single_sign_on_reaches_the_tokens_they_made(oauth, employee):
    assert employee.bot.refusal() is None
    run(members.change(oauth.control, employee.tenant.id, employee.name, suspended=True))
    eventually(lambda: employee.bot.refusal() == "revoked", 3)


def test_revoking_keeps_to_its_tenant_and_writes_once(oauth):
    tenant = oauth.tenant()
    caller = tenant.caller(scopes=[Scope.DB_READ])
    with pytest.raises(Failure, match="no such token"):
        run(revoke(oauth.manager, caller.token, oauth.tenant().name))
    assert caller.refusal() is None
    versions = set()
    for _ in range(2):
        token_id = run(revoke(oauth.manager, caller.token, tenant.name))
        versions.add(oauth.database.value("select xmin::text from token where id = $1", token_id))
    assert len(versions) == 1
