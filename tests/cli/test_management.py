import json
import re
import secrets
import shlex
from datetime import datetime, timedelta

import pytest

from tests.support.client import Caller
from tests.support.postgres import PASSWORD
from tests.support.tools import eventually


def test_a_tenant_from_add_to_remove(cli, deployment):
    name = f"acme-{secrets.token_hex(3)}"
    assert cli("tenant", "add", name.upper()).stdout == ""
    cli("tenant", "set", name, "--max-rows", 5, "--actor-rate", 0, "--tasks", "on")
    cli("tenant", "suspend", name)
    shown = json.loads(cli("tenant", "show", name, "--json").stdout)
    expected = {"name": name, "max_rows": 5, "actor_rate": 0, "tenant_rate": 6000, "tasks": True, "suspended": True}
    assert shown.items() >= expected.items()

    cli("tenant", "resume", name)
    assert "[y/N]" in cli("tenant", "remove", name, stdin="\n", check=False).stderr
    assert re.search(rf"(?m)^{name} +no ", cli("tenant", "list").stdout)
    cli("tenant", "remove", name, stdin="y\n")
    assert deployment.database.fetch("select from tenant where name = $1", name) == []


def test_a_member_from_add_to_remove(cli, deployment):
    tenant = deployment.tenant()
    cli("member", "add", tenant.name, " Zoe\u0308@Example.com", "--role", "writer")
    cli("member", "set", tenant.name, "zoë@example.com", "--agent", "--status", "suspended")
    member = json.loads(cli("member", "list", tenant.name, "--json").stdout)
    assert member.items() >= {"actor": "zoë@example.com", "role": "writer", "agent": True, "suspended": True}.items()

    assert "Nothing was changed" in cli("member", "remove", tenant.name, "zoë@example.com", check=False).stderr
    cli("member", "remove", tenant.name, "zoë@example.com", "--yes")
    assert deployment.database.fetch("select from member where tenant_id = $1", tenant.id) == []


def test_a_token_from_create_to_revoke(cli, deployment, gateway):
    tenant = deployment.tenant()
    printed = cli("token", "create", tenant.name, "ann", "--scope", "db:read", "--expires", "12h").stdout
    assert re.fullmatch(r"gp_\S{43}\n", printed)
    caller, other = Caller(gateway.mcp_url, printed.strip()), tenant.caller("bob")
    assert caller.call("whoami")["scopes"] == ["db:read"]

    listed = json.loads(cli("token", "list", tenant.name, "ann", "--json").stdout)
    created, expires = (datetime.fromisoformat(listed[key]) for key in ("created_at", "expires_at"))
    assert expires - created == timedelta(hours=12)
    assert caller.token not in str(listed)

    cli("token", "revoke", listed["id"])
    cli("token", "revoke", "-", stdin=f"\ufeff{other.token}\r\n")
    assert eventually(caller.refusal) == eventually(other.refusal) == "revoked"


def test_a_refused_admin_login_prints_the_command_that_works(cli, deployment, cluster):
    tenant, admin = deployment.tenant(), cluster.database("create table note as select 1")
    refused = cli("db", "add", tenant.name, "main", "--url", admin.url, "--schema", "public", check=False)
    assert refused.returncode == 1
    added = cli(*shlex.split(refused.stderr.splitlines()[-1])[1:], stdin=admin.url)
    assert tenant.caller().rows("table note") == [[1]]

    listed = json.loads(cli("db", "list", tenant.name, "--json").stdout)
    assert (listed["reader"].startswith("gatepost_"), listed["schemas"]) == (True, ["public"])
    assert PASSWORD not in refused.stderr + added.stderr + str(listed)

    assert "Nothing was changed" in cli("db", "remove", tenant.name, "main", stdin="n\n", check=False).stderr
    cli("db", "remove", tenant.name, "main", "-y")
    assert tenant.snapshot().databases == ()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("tenant add 'Acme Corp'", "Use up to 40 letters"),
        ("tenant set {tenant}", "No change was asked for"),
        ("tenant set {tenant} --timeout 0", "Choose from 0.01 to 86,400"),
        ("tenant set {tenant} --timeout nan", "finite number"),
        ("token create nobody ann", "There is no tenant 'nobody'"),
        ("token create {tenant} ann --scope admin", "can only narrow"),
        ("token create {tenant} ann --label \udcff", "not valid UTF-8"),
        ("token revoke \udcff", "not valid UTF-8"),
        ("audit --limit 0 --follow", "cannot --follow"),
        ("db add {tenant} main --url -", "standard input"),
    ],
    ids=ascii,
)
def test_a_mistake_is_explained_on_stderr(cli, deployment, command, words):
    done = cli(*shlex.split(command.format(tenant=deployment.tenant().name)), check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr


def test_a_failure_and_a_wrong_command_line_have_different_statuses(cli):
    assert cli("tenant", "show", "no-such-tenant", check=False).returncode == 1
    assert cli("tenant", "list", "--no-such-option", check=False).returncode == 2
