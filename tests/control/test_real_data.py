"""Pagila and Chinook as two tenants, from registration to the audit log."""

import json
import subprocess

import pytest

from app.core.clients import configuration
from tests.support.client import ERAS, Caller
from tests.support.streams import tool_result
from tests.support.tools import ROOT, require

DATA = ROOT / "../shared/data"
QUESTIONS = {
    "pagila": (
        "select name, count(*) from category join film_category using (category_id) group by 1 order by 2 desc limit 1",
        [["Sports", 74]],
    ),
    "chinook": (
        "select billing_country, sum(total) from invoice group by 1 order by 2 desc limit 1",
        [["USA", "523.06"]],
    ),
}


@pytest.mark.skipif(not DATA.is_dir(), reason="the Pagila and Chinook dumps are not beside the checkout")
async def test_two_tenants_answer_only_from_their_own_data(cluster, deployment, gateway):
    require("curl")
    for name, other in (("pagila", "chinook"), ("chinook", "pagila")):
        database = cluster.database()
        database.load(DATA / name / "load.sql")
        deployment.cli("tenant", "add", name)
        deployment.cli("db", "add", name, name, "--url", "-", "--provision", stdin=database.url)
        caller = Caller(gateway.mcp_url, deployment.cli("token", "create", name, f"{name}@example.com").stdout.strip())
        statement, rows = QUESTIONS[name]

        for era in ERAS:
            async with caller.official(era) as client:
                result = await client.call_tool("query", {"statement": statement})
            assert json.loads(result.content[0].text)["rows"] == rows
        reply = subprocess.check_output(configuration("curl", caller.url, caller.token, statement), shell=True)
        assert tool_result(json.loads(reply))["rows"] == rows

        assert caller.fail("query", statement=QUESTIONS[other][0])["sqlstate"] == "42P01"
        assert caller.fail("query", statement="select 1", database=other)["error"] == "not_found"

        records = [record for record in deployment.listing("audit", "--tenant", name) if record["tool"] == "query"]
        assert [record["outcome"] for record in records] == ["ok", "ok", "ok", "sql_error", "not_found"]
        ran = {(record["actor"], record["arguments"]["statement"]) for record in records[:3]}
        assert ran == {(f"{name}@example.com", statement)}
