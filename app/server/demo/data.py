"""The demo's synthetic data."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import asyncpg

from app.core.errors import invalid

SMALL_SET = 5000
FULL_SET = 2_200_000
_CHUNK = 50_000


def _script(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


async def load_orders(owner: "asyncpg.Connection[Any]") -> None:
    await owner.execute(_script("orders.sql"))


async def load_listings(
    owner: "asyncpg.Connection[Any]", rows: int = SMALL_SET, seed: int = 1, report: Callable[[int], object] = int
) -> None:
    """Replaces listings that it made before, and no other table. `report` hears how many rows there are so far."""
    async with owner.transaction():
        comment = await owner.fetchval("select obj_description(to_regclass('listings'), 'pg_class')")
        if comment and comment.startswith("Synthetic US homes"):
            await owner.execute("drop materialized view market; drop table listings, states")
        try:
            await owner.execute(_script("listings.sql"))
            for done in range(0, rows, _CHUNK):
                last = min(rows, done + _CHUNK)
                await owner.execute("call pg_temp.add_listings($1, $2, $3)", done + 1, last, seed)
                report(last)
            await owner.execute(_script("listings_indexes.sql"))
        except asyncpg.DuplicateTableError as clash:
            raise invalid(f"Nothing was loaded: {clash}, and it is not the demo's.", "Use an empty database.") from None
