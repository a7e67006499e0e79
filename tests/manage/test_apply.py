import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from app.manage.specs import Deployment
from tests.support.client import Caller
from tests.support.postgres import PASSWORD
from tests.support.tools import ROOT, free_port

TABLES = "create table people (id int, ssn text); insert into people values (1, 'secret')"
PACK = "name: people\ntools:\n- name: count_people\n  description: Counts.\n  statement: select count(*) from people\n"
FILE = """
tenants:
  acme:
    limits: {actor_rate: 120, max_rows: 500}
    writes: off
    tasks: on
    databases:
      prod: {url: {env: ADMIN_URL}, provision: true, hide: [people.ssn]}
      staging:
        url: {file: staging.txt}
    packs: [dba, people.yaml, {file: dba, database: staging}]
    upstreams:
      wiki: {url: 'http://127.0.0.1:PORT/mcp', headers: {Authorization: {env: WIKI}}}
    members:
      Ann@example.com: {role: admin}
      sam@example.com:
    groups:
      Engineering: {role: reader}
""".replace("PORT", str(free_port()))


class Team:
    def __init__(self, deployment):
        self.deployment = deployment
        self.prod = deployment.cluster.database(TABLES)
        staging = deployment.cluster.database(TABLES).new_role("grant select on people to {role}")
        self.secrets = {"ADMIN_URL": self.prod.url, "WIKI": "Bearer wiki-secret"}
        (deployment.folder / "staging.txt").write_text(f"\ufeff{staging.url}\r\n")
        (deployment.folder / "people.yaml").write_text(PACK)

    def apply(self, text, *options, check=True, **variables):
        (self.deployment.folder / "gatepost.yaml").write_bytes(text.encode())
        return self.deployment.cli("apply", "gatepost.yaml", *options, check=check, **self.secrets | variables)

    def plan(self, text, *options, **variables):
        lines = self.apply(text, "--dry-run", "--json", *options, **variables).stdout.splitlines()
        return [(each["action"], each["kind"], each["name"]) for each in map(json.loads, lines)]

    def records(self):
        return self.deployment.database.fetch("select method, arguments from audit order by id")


@pytest.fixture
def team(own_deployment):
    return Team(own_deployment)


def test_a_file_makes_a_working_deployment_that_its_export_describes(team):
    deployment = team.deployment
    assert "Nothing was changed" in team.apply(FILE, check=False).stderr
    assert (len(team.plan(FILE)), team.records()) == (10, [])
    assert team.prod.fetch("select from pg_roles where rolname like 'gatepost_trial%'") == []

    assert "add member acme/ann@example.com: admin" in team.apply(FILE, "--yes").stdout
    ann = Caller(
        deployment.serve().mcp_url, deployment.cli("token", "create", "acme", "ann@example.com").stdout.strip()
    )
    assert ann.call("count_people")["rows"] == [[1]]
    assert ann.fail("query", statement="select ssn from people")
    assert ann.call("query", statement="select ssn from people", database="staging")["rows"] == [["secret"]]
    own = {name for name in ann.tools() if name.startswith("staging_")}
    assert own and {name.removeprefix("staging_") for name in own} < set(ann.tools())
    assert [each["group"] for each in deployment.listing("group", "list")] == ["Engineering"]

    assert team.plan("\ufeff" + FILE.replace("\n", "\r\n").replace("tasks: on", "Tasks: ON"), "--prune") == []
    exported = deployment.cli("export").stdout
    assert team.plan(exported, "--prune", ADMIN_URL="", WIKI="") == []
    assert team.plan(json.dumps(yaml.safe_load(exported)), "--prune") == []
    reader = deployment.listing("db", "list")[0]["reader"]
    assert reader.startswith("gatepost_acme_prod")
    for text in (exported, str(team.records())):
        assert PASSWORD not in text
        assert "wiki-secret" not in text


def test_nothing_goes_without_prune_and_a_groups_members_never_do(team):
    team.apply(FILE + "  other:\n", "--yes")
    team.deployment.database.execute(
        """insert into member (tenant_id, actor, role, is_agent, origin)
           select id, 'eng@example.com', 'reader', false, 'group' from tenant where name = 'acme';
           update member set suspended = true where actor = 'ann@example.com'"""
    )
    less = "tenants:\n  acme:\n    databases: {staging: {url: {file: staging.txt}}}\n    members: {ann@example.com: }"
    assert team.plan(less) == [("change", "database", "staging"), ("change", "member", "ann@example.com")]
    assert "becomes the default, in place of prod" in team.apply(less, "--prune", "--yes").stdout
    [acme] = team.deployment.listing("tenant", "list")
    assert (acme["databases"], acme["writes"], acme["max_rows"]) == (["staging"], "confirm", 1000)
    left = [(each["actor"], each["role"], each["suspended"]) for each in team.deployment.listing("member", "list")]
    assert left == [("ann@example.com", "reader", True), ("eng@example.com", "reader", False)]
    assert team.plan(less, "--prune") == []


@pytest.mark.parametrize(
    ("mistakes", "lines"),
    [
        (
            {
                "max_rows: 500": "max_rows: 0",
                "tasks:": "task:",
                "{env: ADMIN_URL}": "{envv: X}",
                "role: admin": "role: x",
            },
            [4, 6, 8, 15],
        ),
        (
            {"people.ssn": "people.nope", "{env: WIKI}": "{env: UNSET}", "sam@example.com": "a@x.test, b@x.test"},
            [8, 13, 16],
        ),
        ({"people.yaml": "wrong.yaml"}, [11]),
    ],
)
def test_every_mistake_gets_its_line_and_nothing_is_changed(team, mistakes, lines):
    (team.deployment.folder / "wrong.yaml").write_text(PACK.replace("from people", "from nobody"))
    text = FILE
    for old, new in mistakes.items():
        text = text.replace(old, new)
    said = team.apply(text, "--yes", check=False).stderr
    assert [int(line.split(":")[1]) for line in said.splitlines() if line.startswith("gatepost.yaml:")] == lines, said
    assert team.records() == team.deployment.listing("tenant", "list") == []


def test_a_failure_midway_says_what_was_done_and_a_second_run_finishes(team):
    team.deployment.database.execute("alter table audit add constraint broken check (method <> 'add pack')")
    said = team.apply(FILE, "--yes", check=False).stderr
    assert said.count("Done: ") == 3
    assert "3 of 10 changes were made. The next, 'add pack acme/dba'" in said
    assert team.deployment.listing("pack", "list") == []  # A change is never committed without its record.
    team.deployment.database.execute("alter table audit drop constraint broken")
    assert "Made 7 changes" in team.apply(FILE, "--yes").stderr


def test_two_at_once_through_the_api_and_directly_make_each_change_once(team):
    deployment = team.deployment
    token = deployment.cli("operator", "token", "create", "ci").stdout.strip()
    remote = {"GATEPOST_OPERATOR_TOKEN": token, "GATEPOST_DATABASE_URL": "postgresql://nobody@127.0.0.1:1/none"}
    through = ("--gateway", deployment.serve().url)
    said = team.apply(FILE.replace("people.ssn", "people.nope"), *through, check=False, **remote).stderr
    assert "gatepost.yaml:8:" in said
    team.plan(FILE)
    with ThreadPoolExecutor() as threads:
        runs = [
            threads.submit(deployment.cli, "apply", "gatepost.yaml", "--yes", *options, **team.secrets | variables)
            for options, variables in ((through, remote), (through, remote), ((), {}))
        ]
    assert sum("Made 10 changes" in each.result().stderr for each in runs) == 1
    assert len(team.records()) == 11
    assert deployment.cli("export", *through, **remote).stdout == deployment.cli("export").stdout


def test_a_short_name_does_not_pass_for_a_hidden_column_in_another_schema(team):
    team.prod.execute("create schema archive; create table archive.people as table people")
    text = "tenants: {acme: {databases: {prod: {url: {env: ADMIN_URL}, provision: on, hide: [archive.people.ssn]}}}}"
    team.apply(text, "--yes")
    both = text.replace("ssn]", "ssn, people.ssn], allowed_functions: ['pg_sleep()']")
    team.apply(both, "--yes")
    assert set(team.deployment.listing("db", "list")[0]["hidden"]) == {"archive.people.ssn", "public.people.ssn"}
    assert team.plan(both, "--prune") == []
    assert "is missing" in team.apply(text.replace("hide:", "write_url: {env: UNSET}, hide:"), check=False).stderr
    said = team.apply(text.replace("ADMIN_URL", f"'{team.prod.url}'"), check=False).stderr
    assert "no variable's name" in said
    assert PASSWORD not in said


def test_a_gateway_reads_no_variable_or_file_of_its_own(operator, deployment):
    tenant = deployment.tenant("")
    (deployment.folder / "own.yaml").write_text(PACK)
    for spec in ({"databases": {"x": {"url": {"env": "GATEPOST_DATABASE_URL"}}}}, {"packs": ["own.yaml"]}):
        answer = operator.post("/apply", json={"deployment": {"tenants": {tenant.name: spec}}})
        assert answer.status_code == 400
        assert "is missing or empty" in answer.text or "comes with Gatepost" in answer.text


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/deployment.schema.json").read_text()) == Deployment.model_json_schema()
