"""describe_schema: an overview, a search or full detail, in pages that fit the byte cap."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from app.core.errors import Code, Failure, invalid
from app.core.text import counted
from app.sql import listing
from app.sql.repair import in_other_database
from app.sql.search import Index, nearest
from app.tenantdb.catalog import Relation, Snapshot
from app.tenantdb.source import Source

SEARCH_PAGE = 25
_FRAME_BYTES = 300

_lines: WeakKeyDictionary[Snapshot, dict[int, str]] = WeakKeyDictionary()
_indexes: WeakKeyDictionary[Snapshot, Index] = WeakKeyDictionary()


async def overview(source: Source, cursor: str | None = None) -> str:
    snapshot = await source.catalog.snapshot()
    relations = list(snapshot.relations.values())
    heading = (
        f"{counted(len(relations), 'table or view', 'tables and views')} in {source.database.name}. {_legend(snapshot)}"
    )
    return _page(source, heading, relations, _overview_line(snapshot), cursor)


async def find(source: Source, query: str) -> tuple[Snapshot, Sequence[Relation]]:
    snapshot = await source.catalog.snapshot()
    if not (matches := _index(snapshot).search(query)):
        snapshot = await source.catalog.snapshot(max_age=0)
        matches = _index(snapshot).search(query)
    return snapshot, matches


async def search(source: Source, query: str, cursor: str | None) -> str:
    snapshot, matches = await find(source, query)
    if not matches:
        advice = await in_other_database(source, query) or _suggestion(snapshot, query)
        return f"No table, column or comment matches. {advice}"
    heading = f"{counted(len(matches), 'match', 'matches')}, best first. {_legend(snapshot)}"
    return _page(source, heading, matches, _overview_line(snapshot), cursor, SEARCH_PAGE)


async def detail(source: Source, names: Sequence[str], cursor: str | None = None) -> str:
    snapshot = await source.catalog.snapshot(max_age=0)
    relations = {relation.oid: relation for name in names for relation in snapshot.named(name)}
    missing = [name for name in names if not snapshot.named(name)]
    notes = [
        f"There is no table {name[:70]!r} that you can read. "
        + (await in_other_database(source, name) or _suggestion(snapshot, name))
        for name in missing[:3]
    ]
    if not relations:
        raise Failure(Code.NOT_FOUND, " ".join(notes), "Call describe_schema with `search`, or with no arguments.")
    extras = await source.catalog.details(list(relations.values()))
    return _page(
        source,
        "\n".join([_legend(snapshot), *notes]),
        [relation for relation in relations.values() if relation.oid in extras],
        lambda relation: listing.detail(relation, snapshot, extras[relation.oid]),
        cursor,
    )


def _legend(snapshot: Snapshot) -> str:
    return f"Time zone: {snapshot.time_zone}. ~N rows is an estimate; -> is a foreign key."


def _suggestion(snapshot: Snapshot, name: str) -> str:
    names = nearest(name, (relation.sql_name for relation in snapshot.relations.values()))
    return f"Nearest: {', '.join(names)}." if names else "No name is close."


def _index(snapshot: Snapshot) -> Index:
    return _indexes.get(snapshot) or _indexes.setdefault(snapshot, Index(snapshot))


def _overview_line(snapshot: Snapshot) -> Callable[[Relation], str]:
    lines = _lines.setdefault(snapshot, {})
    return lambda each: lines.get(each.oid) or lines.setdefault(each.oid, listing.overview(each, snapshot))


def _page(
    source: Source,
    heading: str,
    relations: Sequence[Relation],
    render: Callable[[Relation], str],
    cursor: str | None,
    max_entries: int | None = None,
) -> str:
    """The cursor names the next table, so DDL between two pages cannot skip or repeat one."""
    start = next((at for at, each in enumerate(relations) if str(each.oid) == cursor), None) if cursor else 0
    if start is None:
        raise invalid("The cursor does not belong to this listing.", "Start again without it.")
    room = source.tenant.limits.max_result_bytes - len(heading.encode()) - _FRAME_BYTES
    entries: list[str] = []
    for relation in relations[start:][:max_entries]:
        entry = render(relation)
        size = len(entry.encode()) + 1
        if size > room:
            if not entries:
                entries.append(f"{entry.encode()[: max(room, 0)].decode(errors='ignore')}…[cut from {size} bytes]")
            break
        entries.append(entry)
        room -= size
    if rest := relations[start + len(entries) :]:
        entries.append(
            f'{len(rest)} more. Narrow it with search, or call describe_schema again with cursor="{rest[0].oid}"'
        )
    return "\n".join([heading, *entries])
