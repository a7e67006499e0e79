import json
import subprocess

from tests.support.deployment import GATEPOST


def statements(lines):
    return [json.loads(line)["arguments"]["statement"] for line in lines]


def test_filters_and_order(cli, deployment):
    tenant = deployment.tenant()
    for actor, statement in [("ann", "old"), ("ann", "first"), ("bob", "second"), ("ann", "third")]:
        tenant.caller(actor).attempt("query", statement=statement)
    deployment.tenant().caller("ann").attempt("query", statement="another tenant's")
    deployment.database.fetch(
        "update audit set time = time - interval '2h' where tenant_id = $1 and arguments ~ 'old'", tenant.id
    )

    def shown(*options):
        return statements(cli("audit", "--tenant", tenant.name, "--json", *options).stdout.splitlines())

    assert shown("--limit", 2) == ["second", "third"]
    assert shown("--limit", 0, "--actor", "ANN", "--since", "1h") == ["first", "third"]


def test_a_callers_text_cannot_drive_the_terminal(cli, deployment):
    tenant = deployment.tenant()
    tenant.caller().rpc("tools/call", name="\x1b[2J\nforged line", arguments={"text": "\x9b\u202e"})
    _heading, line = cli("audit", "--tenant", tenant.name).stdout.splitlines()
    assert line.isprintable()
    assert r"\x1b[2J\nforged line" in line


def test_follow_prints_each_record_once(deployment):
    tenant = deployment.tenant()
    caller, lines = tenant.caller(), []
    caller.attempt("query", statement="before")
    command = [*GATEPOST, "audit", "--tenant", tenant.name, "--follow", "--json"]
    with subprocess.Popen(command, env=deployment.environment(), stdout=subprocess.PIPE) as follower:
        try:
            for statement in ("during", "after"):
                lines.append(follower.stdout.readline())
                caller.attempt("query", statement=statement)
            lines.append(follower.stdout.readline())
        finally:
            follower.terminate()
    assert statements(lines) == ["before", "during", "after"]
