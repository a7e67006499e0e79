"""A schema as plain lines: one for each table, or several for a table in detail."""

import re
from collections.abc import Iterator, Sequence

from app.core.codec import Json
from app.core.text import counted
from app.postgres.catalog.loader import MAX_LABELS
from app.postgres.catalog.snapshot import Attribute, Key, Relation, Snapshot

_KINDS = {"v": "view", "m": "materialized view", "p": "partitioned", "f": "foreign"}
_KEYS = {"p": "PK", "u": "UNIQUE", "f": "FK"}
_SHORT_TYPES = (
    (re.compile(r"^character varying"), "varchar"),
    (re.compile(r"^character\b"), "char"),
    (re.compile(r"^(time\w*)(\(\d\))? with time zone"), r"\1tz\2"),
    (re.compile(r" without time zone"), ""),
)
_OVERVIEW_LABELS = 30
_OVERVIEW_COMMENT_CHARS = 160


def overview(relation: Relation, snapshot: Snapshot) -> str:
    keys, spelled_out = list(_readable_keys(relation, snapshot)), set[str]()
    parts = [
        _column(attribute, keys, snapshot, _OVERVIEW_LABELS, spelled_out)
        + _comment(attribute.comment, " /* {} */", _OVERVIEW_COMMENT_CHARS)
        for attribute in relation.attributes.values()
    ]
    parts += [_key(key, relation, snapshot) for key in keys if len(key.columns) > 1]
    return f"{_title(relation)}: {', '.join(parts)}{_comment(relation.comment, ' -- {}', _OVERVIEW_COMMENT_CHARS)}"


def detail(relation: Relation, snapshot: Snapshot, extra: Json) -> str:
    keys, spelled_out = list(_readable_keys(relation, snapshot)), set[str]()
    defaults = extra["defaults"] or {}
    lines = [
        _column(attribute, keys, snapshot, MAX_LABELS, spelled_out)
        + (" not null" if attribute.not_null else "")
        + (" NOT VALID" if any(key.kind == "n" and key.columns == [number] for key in relation.keys) else "")
        + (f" {defaults[str(number)]}" if str(number) in defaults else "")
        + _comment(attribute.comment, " -- {}")
        for number, attribute in relation.attributes.items()
    ]
    lines += [_key(key, relation, snapshot) for key in keys if len(key.columns) > 1]
    lines += [*extra["checks"], *extra["indexes"]]
    lines += [
        f"referenced by {other.sql_name}({_names(other, key.columns, key)}){_caveat(key)}"
        for other in snapshot.referring_to(relation)
        for key in _readable_keys(other, snapshot)
        if key.target == relation.oid
    ]
    if extra["partitioned_by"]:
        lines.append(f"partitioned by {extra['partitioned_by']}")
    if extra["definition"]:
        lines.append(f"definition: {extra['definition'].strip()}")
    return "\n  ".join([_title(relation) + _comment(relation.comment, " -- {}"), *lines])


def _title(relation: Relation) -> str:
    notes: tuple[str | None, ...] = (
        _KINDS.get(relation.kind),
        f"includes {counted(relation.child_tables, 'child table')}" if relation.child_tables else None,
        None if relation.estimate is None else f"~{relation.estimate} rows",
        "row-level security hides every row: this role has no policy" if relation.all_rows_hidden else None,
    )
    return f"{relation.sql_name} ({text})" if (text := ", ".join(filter(None, notes))) else relation.sql_name


def _column(attribute: Attribute, keys: list[Key], snapshot: Snapshot, labels: int, spelled_out: set[str]) -> str:
    """An enum's labels are given once in a table, and `spelled_out` has those that were."""
    type_name = attribute.type
    for pattern, short in _SHORT_TYPES:
        type_name = pattern.sub(short, type_name)
    if attribute.labels and type_name not in spelled_out:
        spelled_out.add(type_name)
        shown = ["'" + label.replace("'", "''") + "'" for label in attribute.labels[:labels]]
        type_name += f"({','.join(shown)}{',…' if len(shown) < len(attribute.labels) else ''})"
    marks = [
        (_target(key, snapshot) if key.kind == "f" else _KEYS[key.kind]) + _caveat(key)
        for key in keys
        if key.columns == [attribute.number]
    ]
    return " ".join([attribute.name, type_name, *marks])


def _key(key: Key, relation: Relation, snapshot: Snapshot) -> str:
    text = f"{_KEYS[key.kind]}({_names(relation, key.columns, key)})"
    return (f"{text} {_target(key, snapshot)}" if key.kind == "f" else text) + _caveat(key)


def _target(key: Key, snapshot: Snapshot) -> str:
    target = snapshot[key.target]
    return f"-> {target.sql_name}({_names(target, key.target_columns or (), key)})"


def _names(relation: Relation, numbers: Sequence[int], key: Key) -> str:
    *names, last = (relation.attributes[number].name for number in numbers)
    if key.has_period:
        last = f"PERIOD {last}" if key.kind == "f" else f"{last} WITHOUT OVERLAPS"
    return ", ".join([*names, last])


def _caveat(key: Key) -> str:
    return f" {key.caveat}" if key.caveat else ""


def _readable_keys(relation: Relation, snapshot: Snapshot) -> Iterator[Key]:
    for key in relation.keys:
        if key.kind not in _KEYS:
            continue
        target = snapshot.get(key.target)
        is_target_readable = target and set(key.target_columns or ()) <= target.attributes.keys()
        if set(key.columns) <= relation.attributes.keys() and (key.kind != "f" or is_target_readable):
            yield key


def _comment(text: str | None, template: str, limit: int | None = None) -> str:
    line = " ".join((text or "").split())
    return line and template.format(line if limit is None or len(line) <= limit else f"{line[:limit]}…")
