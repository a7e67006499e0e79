"""Forms that anyone can send are bounded apart from the tenants' memory."""

import asyncio

import pytest
from starlette.requests import Request

from app.aio.budget import Claim, sender
from app.core.errors import Code
from app.web.requests import read_form

BODY = b"a=" + b"b" * 49_998


@pytest.mark.parametrize(("addresses", "served"), [(1, 20), (200, 160)])
def test_strangers_forms_wait_to_be_parsed_within_a_bound_of_their_own(addresses, served):
    claimed = []

    async def receive():
        claimed.append(Claim.total)
        return {"type": "http.request", "body": BODY}

    async def post(number):
        sender.set(f"address {number % addresses}")
        return await read_form(Request({"type": "http"}, receive))

    async def post_together():
        return await asyncio.gather(*map(post, range(200)), return_exceptions=True)

    for _ in range(2):
        refusals = [each.code for each in asyncio.run(post_together()) if isinstance(each, Exception)]
        assert refusals == [Code.BUSY] * (200 - served)
    assert len(set(claimed)) == 1
