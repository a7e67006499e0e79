import json
import subprocess

from tests.support.deployment import GATEPOST
from tests.support.tools import eventually


def add_records(deployment, tenant, count=1, *, age="0", outcome="ok"):
    """They all have the same time, which is the hard case for paging."""
    deployment.database.fetch(
        """insert into audit (time, request_id, method, outcome, tenant, duration_ms)
           select now() - $3::text::interval, n, 'tools/call', $4, $1, 0 from generate_series(1, $2) n""",
        *(tenant, count, age, outcome),
    )


def test_an_export_has_each_of_the_tenants_records_once_and_in_order(deployment):
    tenant, neighbour = deployment.tenant(""), deployment.tenant()
    add_records(deployment, tenant.name, 5003, age="1 hour")
    add_records(deployment, tenant.name, age="3 days")
    neighbour.caller().call("whoami")
    tenant.caller().rows("select $1::text", "two\nlines")

    lines = deployment.cli("audit", "--tenant", tenant.name, "--since", "1d", "--limit", 0).stdout.splitlines()
    *old, last = map(json.loads, lines)
    assert [record["request_id"] for record in old] == [str(n) for n in range(1, 5004)]
    assert last["arguments"] == {"statement": "select $1::text", "params": ["two\nlines"]}
    assert (last["tenant"], last["tool"], last["database"], last["rows"]) == (tenant.name, "query", "main", 1)


def test_following_shows_a_call_that_began_long_before_it_ended(deployment, tmp_path):
    tenant, output = deployment.tenant(), tmp_path / "output"
    add_records(deployment, tenant.name, outcome="before")

    def outcomes():
        return [json.loads(line)["outcome"] for line in output.read_text().split("\n")[:-1]]

    command = [*GATEPOST, "audit", "--tenant", tenant.name, "--follow", "--json"]
    with output.open("w") as file, subprocess.Popen(command, env=deployment.environment(), stdout=file) as follower:
        try:
            eventually(outcomes, 60)
            add_records(deployment, tenant.name, age="5 minutes", outcome="slow")
            add_records(deployment, deployment.tenant().name, outcome="a neighbour's")
            eventually(lambda: "slow" in outcomes())
            tenant.caller().call("whoami")
            eventually(lambda: "ok" in outcomes())
        finally:
            follower.terminate()
    assert outcomes() == ["before", "slow", "ok"]


def test_retention_removes_only_what_is_older_than_the_setting(own_deployment):
    add_records(own_deployment, "old", 10_001, age="30 days 1 hour")
    add_records(own_deployment, "recent", age="29 days 23 hours")
    own_deployment.serve(GATEPOST_AUDIT_RETENTION_DAYS=30)
    assert eventually(lambda: own_deployment.database.fetch("select tenant from audit limit 2") == [("recent",)], 30)


def test_an_export_pages_through_records_as_large_as_messages(deployment):
    tenant = deployment.tenant("")
    caller = tenant.caller()
    for number in range(4):
        caller.rows("select $1::int where $2 = ''", number, "x" * 600_000)
    lines = deployment.cli("audit", "--tenant", tenant.name, "--limit", 0).stdout.splitlines()
    assert [json.loads(line)["arguments"]["params"] for line in lines] == [[n, "x" * 600_000] for n in range(4)]
