import json
import sys

import asyncpg
import pytest
from mcp import Client, StdioServerParameters, types

from app.server.demo.data import load_listings
from tests.support.deployment import clean_environment
from tests.support.packs import add_pack
from tests.support.tools import run


def load(login, rows):
    async def work():
        owner = await asyncpg.connect(login.url)
        await load_listings(owner, rows)
        await owner.close()

    run(work())


@pytest.fixture(scope="module")
def realty(deployment):
    tenant = deployment.tenant("")
    load(tenant.database, 20_000)
    add_pack(tenant, "real-estate")
    return tenant


def decoded(result):
    assert not result.is_error, result
    return json.loads(result.content[0].text)


def test_the_data_has_the_stated_shape_and_repeats(realty):
    [(for_sale, sold, unmeasured, median, mixed)] = realty.database.fetch(
        """select avg((status = 'for_sale')::int)::float, avg((status = 'sold')::int)::float,
                  avg((bed is null)::int)::float, percentile_disc(0.5) within group (order by price),
                  count(*) filter (where num_nulls(bed, bath, house_size) in (1, 2)) from listings"""
    )
    assert (for_sale, sold, unmeasured, mixed) == pytest.approx((0.62, 0.37, 0.2, 0), abs=0.01)
    assert median == pytest.approx(325_000, rel=0.03)
    digest = "select md5(string_agg(l::text, '' order by id)) from listings l"
    before = realty.database.value(digest)
    load(realty.database, 20_000)
    assert realty.database.value(digest) == before


def test_search_agrees_with_sql(realty):
    caller = realty.caller()
    found = caller.call("search_listings", state="tx", maxPrice=250_000, minBeds=3, status="for_sale")["rows"]
    expected = realty.database.fetch(
        """select id from listings where state = 'Texas' and price <= 250000 and bed >= 3 and status = 'for_sale'
           order by price, id limit 20"""
    )
    assert [(row[0],) for row in found] == expected
    assert len(found) == 20
    assert caller.call("search_listings", state="Atlantis")["rows"] == []
    assert caller.call("get_listing_by_id", id=10**12)["rows"] == []


async def test_resources_prompts_and_completion(realty, era):
    async with realty.caller().official(era) as client:
        uris = {str(each.uri) for each in (await client.list_resources()).resources}
        assert {"listings://schema", "listings://market/overview", "listings://market/New%20York"} <= uris
        market = json.loads((await client.read_resource("listings://market/New%20York")).contents[0].text)
        assert market["rows"][0][:2] == ["New York", None]
        assert "- zip text" in (await client.read_resource("listings://schema")).contents[0].text
        assert json.loads((await client.read_resource("listings://listing/7")).contents[0].text)["rows"][0][0] == 7

        template = types.ResourceTemplateReference(type="ref/resource", uri="listings://market/{state}")
        assert (await client.complete(template, {"name": "state", "value": "Flor"})).completion.values == ["Florida"]

        prompt = await client.get_prompt("budget_home_search", {"maxPrice": "250000", "state": "Ohio"})
        assert prompt.messages[0].content.text.count("- Listing ") == 10
        prompt = await client.get_prompt("budget_home_search", {"maxPrice": "1", "state": "{{ 6 * 7 }}"})
        assert "in {{ 6 * 7 }} for" in prompt.messages[0].content.text
        prompt = await client.get_prompt("compare_listings", {"first": "1", "second": "2"})
        assert prompt.messages[0].content.text.count("city median") == 2


async def test_the_client_is_asked_for_what_it_can_give(realty, era):
    async def elicit(_context, _params):
        return types.ElicitResult(action="accept", content={"state": "Ohio"})

    async def sample(_context, params):
        text = types.TextContent(type="text", text=json.loads(params.messages[0].content.text)["rows"][0][0])
        return types.CreateMessageResult(role="assistant", content=text, model="echo")

    async def roots(_context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///homes/west-virginia")])

    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": roots}
    async with realty.caller().official(era, **callbacks) as client:
        assert decoded(await client.call_tool("market_statistics", {}))["rows"][0][0] == "Ohio"
        brief = decoded(await client.call_tool("market_brief", {}))
        assert brief["summary"] == brief["rows"][0][0]
        assert [row[0] for row in decoded(await client.call_tool("workspace_markets", {}))["rows"]] == ["West Virginia"]


def test_a_plain_client_gets_plain_results(realty):
    caller = realty.caller()
    assert caller.fail("market_statistics")["message"] == "state is missing."
    assert caller.call("market_brief")["row_count"] == 10
    assert caller.call("workspace_markets")["row_count"] == 5


async def test_stdio_serves_a_pack(realty):
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "app", "stdio", "--pack", "real-estate"],
        env=clean_environment(DATABASE_URL=realty.database.url),
    )
    async with Client(server) as client:
        assert decoded(await client.call_tool("get_listing_by_id", {"id": 3}))["rows"][0][0] == 3
