"""The catalogs that a process keeps are bounded, and one tenant's do not push out another's small ones."""

from types import SimpleNamespace

import pytest

from app.postgres.catalog import loader, shelf
from app.postgres.catalog.loader import Catalog


@pytest.fixture
def loads(monkeypatch):
    monkeypatch.setattr(loader, "_shelf", shelf.Shelf())
    monkeypatch.setattr(shelf, "SMALL_BYTES", 20_000)
    monkeypatch.setattr(shelf, "ALL_SMALL_BYTES", 100_000)
    monkeypatch.setattr(shelf, "ALL_LARGE_BYTES", 250_000)
    return []


def catalog(owner, size, loads):
    async def fingerprint(_sql):
        return [["UTC"]]

    async def fetch_raw(_sql, _limit, *values):
        loads.extend([made] if values else [])
        rows = [b'size[1, "t", "public", "t", "%b", null]' % (b"x" * size)] if values else []
        return SimpleNamespace(rows=rows, full_sizes=None, has_more=False)

    async def added_schemas():
        return []

    made = Catalog(fingerprint, fetch_raw, added_schemas, [], owner)
    return made


async def test_the_least_recently_used_is_dropped_and_comes_back_whole(loads):
    first, second, third = (catalog("noisy", 100_000, loads) for _ in range(3))
    for each in (first, second, first, third, first, second):
        assert (await each.snapshot()).names == {1: "t"}
    assert loads == [first, second, third, second]


@pytest.mark.parametrize("size", [15_000, 100_000, 500_000])
async def test_a_tenants_catalogs_leave_anothers_small_one(loads, size):
    quiet, noisy = catalog("quiet", 15_000, loads), [catalog("noisy", size, loads) for _ in range(10)]
    for each in (quiet, *noisy, quiet, noisy[0]):
        await each.snapshot()
    assert loads == [quiet, *noisy, noisy[0]]
