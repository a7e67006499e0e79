"""The real-estate pack on its full set of synthetic listings."""

import asyncio
from functools import cache

from app.core.dsn import parse_dsn
from app.server.demo.data import FULL_SET, load_listings
from app.store.login import log_in
from bench.client import Call, Request, tool
from bench.servers.gatepost import Gatepost

_NAME = "realty"


def search(gatepost: Gatepost) -> list[Call]:
    request = tool("search_listings", state="Texas", status="for_sale", maxPrice=250_000, minBeds=3)
    return [Call(_token(gatepost), request, contains=("Texas", "for_sale", r"row_count\":20,"))]


def market(gatepost: Gatepost) -> list[Call]:
    request = Request("resources/read", {"uri": "listings://market/Florida"})
    return [Call(_token(gatepost), request, contains=("Miami", "Orlando", "Tampa"))]


def completion(gatepost: Gatepost) -> list[Call]:
    template = {"type": "ref/resource", "uri": "listings://market/{state}"}
    request = Request("completion/complete", {"ref": template, "argument": {"name": "state", "value": "Flor"}})
    return [Call(_token(gatepost), request, contains=('["Florida"]',))]


@cache
def _token(gatepost: Gatepost) -> str:
    postgres = gatepost.site.postgres
    postgres.sql("postgres", f"create database {_NAME}")
    asyncio.run(_load(postgres.admin_url(_NAME)))
    postgres.sql(_NAME, "vacuum; checkpoint")
    token = gatepost.provision_tenant(_NAME, database=_NAME)
    gatepost.cli("pack", "add", _NAME, "real-estate")
    return token


async def _load(url: str) -> None:
    owner = await log_in(parse_dsn(url))
    try:
        await load_listings(owner, FULL_SET)
    finally:
        await owner.close()
