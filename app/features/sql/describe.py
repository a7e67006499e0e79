"""describe_schema: an overview, a search or full detail, in pages that fit the byte cap."""

from collections.abc import Callable, Sequence
from itertools import islice
from weakref import WeakKeyDictionary

from app.core.errors import Code, Failure, invalid
from app.core.text import counted
from app.features.sql import listing
from app.features.sql.repair import in_other_database
from app.features.sql.search import Index, nearest
from app.postgres.catalog.snapshot import Snapshot
from app.postgres.source import Source

SEARCH_PAGE = 25
_FRAME_BYTES = 300
_MAX_REMEMBERED_LINES = 5000
_PARTIAL = " The database has more tables than can be listed or searched. Any of them can be named in `tables`."

_lines: WeakKeyDictionary[Snapshot, dict[int, str]] = WeakKeyDictionary()
_indexes: WeakKeyDictionary[Snapshot, Index] = WeakKeyDictionary()


async def overview(source: Source, cursor: str | None = None) -> str:
    snapshot = await source.catalog.snapshot()
    count = counted(len(snapshot), "table or view", "tables and views")
    heading = f"{count} in {source.database.name}. {_legend(snapshot)}"
    return await snapshot.compute(lambda: _page(source, heading, list(snapshot), _overview_line(snapshot), cursor))


async def find(source: Source, query: str) -> tuple[Snapshot, Sequence[int]]:
    """The OIDs of the matches."""
    snapshot = await source.catalog.snapshot()
    if not (matches := await snapshot.compute(lambda: _index(snapshot).search(query))):
        snapshot = await source.catalog.snapshot(max_age=0)
        matches = await snapshot.compute(lambda: _index(snapshot).search(query))
    return snapshot, matches


async def search(source: Source, query: str, cursor: str | None) -> str:
    snapshot, matches = await find(source, query)
    if not matches:
        return f"No table, column or comment matches. {await _advice(source, snapshot, query)}"
    heading = f"{counted(len(matches), 'match', 'matches')}, best first. {_legend(snapshot)}"
    return await snapshot.compute(
        lambda: _page(source, heading, matches, _overview_line(snapshot), cursor, SEARCH_PAGE)
    )


async def detail(source: Source, names: Sequence[str], cursor: str | None = None) -> str:
    snapshot = await source.catalog.snapshot_with(names)
    named = await snapshot.compute(lambda: {name: [each.oid for each in snapshot.named(name)] for name in names})
    missing = islice((name for name, oids in named.items() if not oids), 3)
    notes = [
        f"There is no table {name[:70]!r} that you can read. {await _advice(source, snapshot, name)}"
        for name in missing
    ]
    oids = list(dict.fromkeys(oid for found in named.values() for oid in found))
    if not oids:
        raise Failure(
            Code.NOT_FOUND, " ".join(notes), "Call describe_schema with `search`, or with no arguments."
        ).about("missing table")
    extras = await source.catalog.details(oids)
    heading, still_there = "\n".join([_legend(snapshot), *notes]), [oid for oid in oids if oid in extras]
    return await snapshot.compute(
        lambda: _page(
            source, heading, still_there, lambda oid: listing.detail(snapshot[oid], snapshot, extras[oid]), cursor
        )
    )


def _legend(snapshot: Snapshot) -> str:
    legend = f"Time zone: {snapshot.time_zone}. ~N rows is an estimate; -> is a foreign key."
    return legend + _PARTIAL * snapshot.is_partial


async def _advice(source: Source, snapshot: Snapshot, name: str) -> str:
    if elsewhere := await in_other_database(source, name):
        return elsewhere
    names = await snapshot.compute(lambda: nearest(name, snapshot.names.values()))
    return (f"Nearest: {', '.join(names)}." if names else "No name is close.") + _PARTIAL * snapshot.is_partial


def _index(snapshot: Snapshot) -> Index:
    return _indexes.get(snapshot) or _indexes.setdefault(snapshot, Index(snapshot))


def _overview_line(snapshot: Snapshot) -> Callable[[int], str]:
    lines = _lines.setdefault(snapshot, {})
    if len(lines) > _MAX_REMEMBERED_LINES:
        lines.clear()
    return lambda oid: lines.get(oid) or lines.setdefault(oid, listing.overview(snapshot[oid], snapshot))


def _page(
    source: Source,
    heading: str,
    oids: Sequence[int],
    render: Callable[[int], str],
    cursor: str | None,
    max_entries: int | None = None,
) -> str:
    """The cursor names the next table, so DDL between two pages cannot skip or repeat one."""
    start = next((at for at, oid in enumerate(oids) if str(oid) == cursor), None) if cursor else 0
    if start is None:
        raise invalid("The cursor does not belong to this listing.", "Start again without it.")
    room = source.tenant.limits.max_result_bytes - len(heading.encode()) - _FRAME_BYTES
    entries: list[str] = []
    for oid in oids[start:][:max_entries]:
        entry = render(oid)
        size = len(entry.encode()) + 1
        if size > room:
            if not entries:
                entries.append(f"{entry.encode()[: max(room, 0)].decode(errors='ignore')}…[cut from {size} bytes]")
            break
        entries.append(entry)
        room -= size
    if rest := oids[start + len(entries) :]:
        entries.append(
            f'{len(rest)} more. Narrow it with search, or call describe_schema again with cursor="{rest[0]}"'
        )
    return "\n".join([heading, *entries])
