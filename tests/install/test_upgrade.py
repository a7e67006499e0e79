"""What the last release stored opens in this one. The release is installed from git, so this reaches the index."""

import json
import subprocess
import sys

import pytest

from tests.support.client import Caller
from tests.support.deployment import GATEPOST, Gateway, clean_environment
from tests.support.tools import ROOT, require
from tests.support.writable import commit

pytestmark = pytest.mark.timeout(300)

RELEASE = "6238e2d"
TABLES = """
create table people (id int, email text, ssn text, last4 text generated always as (right(ssn, 4)) stored);
insert into people values (1, 'ann@example.com', '078-05-1120');
"""
PACK = """
name: old
tools:
  - {name: ids, description: d, statement: select id from people}
  - name: sorted
    description: d
    parameters: [{name: by, type: string, description: d}]
    statement: select id from people order by $1
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The release's own command."""
    folder, uv = tmp_path_factory.mktemp("release"), require("uv")
    source = subprocess.run([require("git"), "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "x"], input=source, cwd=folder, check=True)
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, "venv"], cwd=folder, check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", "venv", "-c", "constraints.txt", "."], cwd=folder, check=True)
    return [folder / "venv/bin/gatepost"]


@pytest.fixture(params=["control database", "data folder"])
def storage(request, cluster, tmp_path):
    if request.param == "data folder":
        return {"GATEPOST_DATA_DIR": tmp_path / "data"}
    return {"GATEPOST_DATABASE_URL": cluster.database().url, "GATEPOST_SECRET_KEY": "k" * 32}


def test_everything_that_the_release_stored_still_works(released, storage, cluster, tmp_path):
    environments = {"old": clean_environment(**storage) | {"PYTHONPATH": ""}, "new": clean_environment(**storage)}
    commands = {"old": released, "new": GATEPOST}

    def cli(age, *arguments):
        done = subprocess.run([*commands[age], *arguments], env=environments[age], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def serve(age, **variables):
        return Gateway([*commands[age], "serve"], environments[age] | variables, tmp_path)

    database = cluster.database(TABLES)
    writer = database.new_role("grant insert on people to {role}")
    (tmp_path / "pack.yaml").write_text(PACK)
    cli("old", "tenant", "add", "acme")
    cli("old", "tenant", "set", "acme", "--tasks", "on")
    provision = ("acme", "main", "--url", database.url, "--provision")
    cli("old", "db", "add", *provision, "--hide", "people.ssn", "--write-url", writer.url)
    database.execute(cli("old", "db", "identity-sql", "acme"))
    cli("old", "pack", "add", "acme", "pack.yaml")
    cli("old", "member", "add", "acme", "ann", "--role", "admin")
    token = cli("old", "token", "create", "acme", "ann")
    gateway = serve("old")
    try:
        caller, insert = Caller(gateway.mcp_url, token), "insert into people (id) values (2)"
        confirm = caller.call("execute", statement=insert)["confirm"]
        caller.call("execute", statement=insert, confirm=confirm)
        task = caller.call("create_task", title="Kept")["task_id"]
        lease = caller.call("claim_task", task_id=task)["lease"]
        receipt = caller.call("complete_task", task_id=task, lease=lease, summary="Done")["receipt"]
    finally:
        gateway.stop()
    records = cli("old", "audit", "--json").splitlines()

    upgraded = cli("new", "audit", "--json").splitlines()
    assert list(map(json.loads, upgraded)) == [json.loads(record) | {"count": 1} for record in records]
    gateway = serve("new")
    try:
        caller = Caller(gateway.mcp_url, token)
        assert caller.call("execute", statement=insert, confirm=confirm) == {"rows_affected": 1, "committed": True}
        assert caller.call("ids")["rows"] == [[1], [2]]
        assert "CASE" in caller.fail("sorted", by="id")["hint"]
        assert caller.call("get_task", task_id=task)["receipt"] == receipt
        assert json.loads(cli("new", "receipt", "verify", receipt))["summary"] == "Done"
        assert caller.fail("query", statement="select ssn from people")["sqlstate"] == "42501"

        cli("new", "db", "set", *provision, "--hide", "people.email")
        for column in ("ssn", "last4", "email"):
            assert caller.fail("query", statement=f"select {column} from people")["sqlstate"] == "42501"
        assert caller.rows("select gatepost.actor()") == [["ann"]]
        assert commit(caller, statement="insert into people (id) values (3)")["committed"]
    finally:
        gateway.stop()
