import pytest

from app.core.errors import Failure
from app.core.model import Database
from app.core.names import check_actor
from app.identity.authenticator import authenticate_once
from tests.support.client import Caller
from tests.support.packs import add_pack
from tests.support.tools import eventually, run
from tests.support.web import Visitor, chromium

PACK = "name: one\ntools:\n- {name: first, description: One., statement: select 1}\n"


class Handover:
    """The founder has issued the new admin's token, and a reader's."""

    def __init__(self, deployment, api):
        self.tenant = deployment.tenant()
        self.path = f"/tenants/{self.tenant.name}"
        founder = api(self.tenant.token("founder", "admin"))
        self.tokens = {}
        for actor, role in (("heir", "admin"), ("sam", "reader")):
            founder.put(f"{self.path}/members/{actor}", json={"role": role})
            self.tokens[actor] = founder.post(f"{self.path}/tokens", json={"actor": actor}).json()["token"]

    def active(self):
        listed = self.tenant.deployment.listing("token", "list", self.tenant.name)
        return {each["actor"] for each in listed if each["status"] == "active"} - {"founder"}


@pytest.fixture
def handover(deployment, api):
    return Handover(deployment, api)


@pytest.mark.anyio
async def test_the_console_lists_what_would_stop_and_lets_the_admin_take_it_over(handover, gateway):
    async with chromium() as page:
        page.on("dialog", lambda dialog: dialog.accept())
        await page.goto(f"{gateway.url}/console/members")
        await page.fill("[name=token]", handover.tokens["heir"])
        await page.press("[name=token]", "Enter")
        await page.locator("tr", has_text="founder").get_by_role("button", name="Remove").click()
        await page.get_by_text("this session").wait_for()
        assert await page.locator("tbody tr").count() == 2
        await page.get_by_role("button", name="Take them over").click()
        await page.get_by_text("Removed.").wait_for()
    assert handover.active() == {"heir", "sam"}
    assert Caller(gateway.mcp_url, handover.tokens["sam"]).call("whoami")["actor"] == "sam"


def test_an_admin_cannot_lock_themselves_out_by_accident(handover, api):
    heir, founder = api(handover.tokens["heir"]), f"{handover.path}/members/founder"
    refused = heir.put(founder, json={"role": "reader"})
    assert (refused.status_code, len(refused.json()["tokens"])) == (409, 2)
    assert heir.delete(founder, params={"take_over": False}).status_code == 400
    assert heir.put(founder, json={"suspended": True}, params={"take_over": True}).status_code == 200
    assert handover.active() == {"heir", "sam"}


def test_stopped_tokens_stay_revoked_and_an_operator_restores_an_admin(handover, deployment, gateway):
    name = handover.tenant.name
    said = deployment.cli("member", "set", name, "founder", "--status", "suspended").stderr
    assert "--take-over" in said
    assert said.count("tok_") == 2
    deployment.cli("member", "set", name, "founder", "--status", "active")
    assert handover.active() == set()

    operator = Visitor(gateway)
    link = deployment.cli("console-link", "--url", gateway.url).stdout.strip()
    operator.post("/signin/operator", code=link.partition("=")[2])
    assert "gp_" in operator.post(f"/console/tenants/{name}", action="restore_admin", admin="heir").text
    assert handover.active() == {"heir"}
    [credential] = {each for (each,) in handover.tenant.audit("credential") if each.startswith("console-link:")}
    deployment.cli("operator", "session", "end", credential.partition(":")[2])
    assert operator.get("/console/tenants").status_code == 303


def test_a_person_is_removed_from_every_tenant_and_nobody_else_is(deployment):
    tenants = [deployment.tenant() for _ in range(2)]
    leavers = [each.caller(f"leaver@{tenants[0].name}.test") for each in tenants]
    stayer = tenants[0].caller("stayer")
    deployment.cli("member", "remove", "--everywhere", f"Leaver@{tenants[0].name}.test", "--yes")
    eventually(lambda: all(each.refusal() for each in leavers))
    assert stayer.call("whoami")
    assert all(("remove member",) in each.audit("method") for each in tenants)


def test_the_default_database_changes_only_when_asked(deployment):
    tenant = deployment.tenant("")
    for name in ("second", "third"):
        tenant.add_database(Database(name, deployment.cluster.database().url), provision=True)
    add_pack(tenant, PACK)
    said = deployment.cli("db", "remove", tenant.name, "main", "--yes", check=False).stderr
    assert "default database" in said
    assert "packs: one" in said
    assert "move from main to third: one" in deployment.cli("db", "set", tenant.name, "third", "--default").stderr
    deployment.cli("db", "remove", tenant.name, "main", "--yes")
    deployment.cli("db", "rotate", tenant.name, "third")
    assert tenant.snapshot().database(None).name == "third"
    assert tenant.audit("method")[-1] == ("rotate database password",)


def test_a_replacement_is_named_and_the_console_asks_first(deployment, gateway):
    tenant, operator = deployment.tenant(""), Visitor(gateway)
    add_pack(tenant, PACK)
    operator.post("/signin/operator", code=deployment.cli("console-link").stdout.strip().partition("=")[2])
    form = {"action": "add_pack", "pack_text": PACK.replace("first", "second")}
    assert 'name="replace"' in operator.post(f"/console/tenants/{tenant.name}", **form).text
    assert "name: first" in deployment.cli("pack", "show", tenant.name, "one").stdout
    assert "Gone: first" in operator.post(f"/console/tenants/{tenant.name}", replace="on", **form).text

    attach = ("upstream", "add", tenant.name, "up", "--url", "http://127.0.0.1:1/mcp", "--role")
    deployment.cli(*attach, "admin")
    assert "replaces the upstream up" in (said := deployment.cli(*attach, "reader").stderr)
    assert "role admin -> reader" in said


@pytest.mark.parametrize(
    "name", ["(operator)", " (Operator)", "a@x.test, b@x.test", "a@x.test;b@x.test", "Dave <d@x.test>", "Dave d@x.test"]
)
def test_what_is_not_one_name_is_refused(name):
    with pytest.raises(Failure, match="not one plain name"):
        check_actor(name)


@pytest.mark.parametrize("name", ["o'neil+dev@x.test", "build bot", "auth0|123", "cn=a,ou=b", "zoë@x.test"])
def test_real_names_are_accepted(name):
    assert check_actor(name) == name


def test_an_admin_cannot_launder_a_token_that_they_issued(handover, api, deployment):
    heir, founder = api(handover.tokens["heir"]), f"{handover.path}/members/founder"
    heir.put(founder, json={"role": "writer"}, params={"take_over": True})
    child = heir.post(f"{handover.path}/tokens", json={"actor": "heir"}).json()["token"]
    member = "select id from member where actor = 'founder' and tenant_id = $1"
    for token in (handover.tokens["heir"], child):
        seen_by = run(authenticate_once(deployment.control, token)).seen_by
        assert deployment.database.value(member, handover.tenant.id) in seen_by
    heir.delete(founder)
    heir.put(founder, json={"role": "admin"})
    deployment.cli("member", "remove", handover.tenant.name, "founder", "--yes")
    assert handover.active() == set()


def test_a_groups_admins_tokens_are_listed_and_can_be_kept(handover, deployment, operator):
    group = f"{handover.path}/groups/admins"
    operator.put(group, json={"role": "admin"})
    deployment.database.fetch(
        """with founder as (update member set origin = 'group' where actor = 'founder' and tenant_id = $1 returning id)
           insert into member_groups select id, '{admins}', 0 from founder""",
        handover.tenant.id,
    )
    assert operator.put(group, json={"role": "reader"}).status_code == operator.delete(group).status_code == 409
    assert (
        deployment.cli("group", "remove", handover.tenant.name, "admins", "--take-over", "-y").stderr.count("tok_") == 2
    )
    assert handover.active() == {"heir", "sam"}
    assert operator.put(group + "x" * 6000, json={}).status_code == 400
