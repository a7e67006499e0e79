"""What a role could read at one moment. Each table stays as the JSON that it came in until it is asked for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

from app.aio.budget import offload_if
from app.postgres.driver.connection import json_of

T = TypeVar("T")

_LARGE_BYTES = 30_000
_DECODED_TABLES = 64
_MAX_NAME_CHARS = 200
_TABLE_OVERHEAD, _LABEL_OVERHEAD = 500, 60


class Attribute(NamedTuple):
    number: int
    name: str
    """Quoted where SQL needs it."""
    type: str
    not_null: bool
    comment: str | None
    labels: Sequence[str] | None


class Key(NamedTuple):
    kind: str
    """p(rimary), u(nique), f(oreign), or n for a NOT NULL that was never validated."""
    columns: Sequence[int]
    target: int
    target_columns: Sequence[int] | None
    has_period: bool
    """Its last column is a range, which is matched by overlap and not by equality."""
    caveat: str | None
    """Why some rows may break it."""


@dataclass(frozen=True, slots=True)
class Relation:
    oid: int
    sql_name: str
    """As a query must write it: quoted and qualified where needed."""
    schema: str
    name: str
    kind: str
    estimate: int | None
    child_tables: int
    comment: str | None
    all_rows_hidden: bool
    attributes: dict[int, Attribute]
    keys: Sequence[Key]


class Snapshot(Mapping[int, Relation]):
    """By OID, in the order of a listing."""

    # A mapping is otherwise compared by its contents, and caches are keyed by the snapshot itself.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self, rows: Sequence[bytes], labels: Mapping[int, Sequence[str]], time_zone: str, *, is_partial: bool = False
    ) -> None:
        self.time_zone = time_zone
        self.is_partial = is_partial
        """The database has more tables than these."""
        self.names: dict[int, str] = {}
        """Each table's name, as SQL needs it."""
        self._rows: dict[int, bytes] = {}
        self._by_normalized_name: dict[str, list[int] | int] = {}
        self._referrers: dict[int, list[int]] = {}
        self._size = sum(map(len, rows))
        label_bytes = sum(len(label) + _LABEL_OVERHEAD for each in labels.values() for label in each)
        self.memory = self._size + _TABLE_OVERHEAD * len(rows) + label_bytes
        """An estimate, in bytes."""
        self._decode = lru_cache(_DECODED_TABLES)(lambda row: _relation(row, labels))
        for row in rows:
            oid, sql_name, _, name, *_, keys = json_of(row)
            self._rows[oid], self.names[oid] = row, sql_name
            # Nearly every name is one table's, and a list for each would be most of the memory.
            if (alike := self._by_normalized_name.setdefault(normalize_name(name), oid)) != oid:
                self._by_normalized_name[normalize_name(name)] = alike = alike if isinstance(alike, list) else [alike]
                alike.append(oid)
            for target in {key[2] for key in keys or () if key[2]}:
                self._referrers.setdefault(target, []).append(oid)

    def __getitem__(self, oid: int) -> Relation:
        return self._decode(self._rows[oid])

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    async def compute(self, work: Callable[[], T]) -> T:
        """For work that grows with the catalog."""
        return await offload_if(self._size > _LARGE_BYTES, work)

    def named(self, name: str) -> list[Relation]:
        """By its SQL name if that matches, else by any spelling that ignores case, quotes and the schema."""
        wanted = normalize_name(name)
        # A schema's name and a table's can each hold a dot.
        candidates = [self[oid] for bare in suffixes(wanted) for oid in self._with_normalized_name(bare)]
        alike = [
            each
            for each in candidates
            if wanted in {normalize_name(each.name), normalize_name(f"{each.schema}.{each.name}")}
        ]
        exact = [relation for relation in alike if relation.sql_name == name.strip()]
        return exact or [relation for relation in alike if normalize_name(relation.sql_name) == wanted] or alike

    def referring_to(self, relation: Relation) -> Iterator[Relation]:
        return map(self.__getitem__, self._referrers.get(relation.oid, ()))

    def _with_normalized_name(self, name: str) -> list[int]:
        found = self._by_normalized_name.get(name, [])
        return found if isinstance(found, list) else [found]


def normalize_name(name: str) -> str:
    return name.strip().replace('"', "").lower()


def suffixes(name: str) -> list[str]:
    """The name, and what follows each of its dots."""
    parts = name[:_MAX_NAME_CHARS].split(".")
    return [".".join(parts[at:]) for at in range(len(parts))]


def _relation(row: bytes, labels: Mapping[int, Sequence[str]]) -> Relation:
    *facts, attributes, keys = json_of(row)
    by_number = {each[0]: Attribute(*each[:-1], labels=labels.get(each[-1])) for each in attributes or ()}  # type: ignore[misc]
    return Relation(*facts, attributes=by_number, keys=[Key(*key) for key in keys or ()])  # type: ignore[misc]
