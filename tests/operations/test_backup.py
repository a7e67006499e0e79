"""Runs the commands of docs/operations.md as they are written there."""

import os
import re
import shutil
import subprocess

from app.server.private_postgres import find_binaries
from app.store import tokens
from tests.support.client import Caller
from tests.support.tools import ROOT, run


def run_documented(start, folder, **variables):
    [command] = re.findall(rf"^{re.escape(start)}.*", (ROOT / "docs/operations.md").read_text(), re.MULTILINE)
    environment = {"PATH": f"{find_binaries()}:{os.environ['PATH']}", **variables}
    subprocess.run(["sh", "-c", command], env=environment, cwd=folder, check=True)


def test_a_dump_and_the_key_bring_back_tokens_databases_limits_and_the_audit_log(own_deployment, cluster, tmp_path):
    gateway = own_deployment.serve()
    tenant = own_deployment.tenant("create table t as select generate_series(1, 5) n", max_rows=2)
    caller, revoked = tenant.caller("ann"), tenant.caller("bob")
    run(tokens.revoke(own_deployment.control, revoked.token))
    caller.call("whoami")
    run_documented("pg_dump", tmp_path, GATEPOST_DATABASE_URL=own_deployment.database.url)
    gateway.stop()
    cluster.superuser.execute(f"drop database {own_deployment.database.name} with (force)")

    empty = cluster.database()
    owner = empty.new_role(f"alter database {empty.name} owner to {{role}}")
    run_documented("pg_restore", tmp_path, NEW_DATABASE_URL=owner.url)
    restored = own_deployment.serve(GATEPOST_DATABASE_URL=owner.url)

    assert caller.via(restored).rows("select n from t order by n") == [[1], [2]]
    assert owner.fetch("select tool from audit order by id") == [("whoami",), ("query",)]
    assert revoked.via(restored).rpc("ping")["error"]["data"]["reason"] == "revoked"


def test_a_copy_of_the_stopped_data_folder_brings_back_a_private_database(own_deployment, cluster, tmp_path):
    data = tmp_path / "data"
    private = {"GATEPOST_DATABASE_URL": "", "GATEPOST_SECRET_KEY": "", "GATEPOST_DATA_DIR": str(data)}
    reader = cluster.database("create table t as select 7 n").new_role("grant select on t to {role}")
    gateway = own_deployment.serve(**private)
    own_deployment.cli("tenant", "add", "acme", **private)
    own_deployment.cli("db", "add", "acme", "main", "--url", reader.url, **private)
    token = own_deployment.cli("token", "create", "acme", "ann", **private).stdout.strip()
    gateway.stop()

    run_documented("tar -c", tmp_path, **private)
    shutil.rmtree(data)
    run_documented("mkdir", tmp_path, **private)
    gateway.start()
    assert Caller(gateway.mcp_url, token).rows("table t") == [[7]]
