import json

import pytest

from tests.support.tools import ROOT

CASES = ROOT / "tests/cases"


def cases(name):
    return [json.loads(line) for line in (CASES / name).read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("case", cases("reads.jsonl"), ids=lambda case: case["sql"][:40])
def test_a_read_returns_exactly_its_rows(caller, case):
    assert caller.rows(case["sql"]) == case["rows"]


@pytest.mark.parametrize("case", cases("refusals.jsonl"), ids=lambda case: case["sql"][:40])
def test_anything_else_is_refused_with_a_next_step(caller, case):
    refusal = caller.fail("query", statement=case["sql"])
    assert refusal["error"] == "read_only"
    assert refusal["hint"]


async def test_the_official_client_runs_a_query(caller, era):
    async with caller.official(era) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["whoami", "query", "describe_schema"]
        result = await client.call_tool("query", {"statement": "select add_vat($1)", "params": ["10"]})
    assert json.loads(result.content[0].text)["rows"] == [["12.0"]]
