"""YAML read as plain text values, with the line of each.

YAML's own guesses would turn `no` into false and `02134` into 1116. Here the declared type decides.
"""

from collections.abc import Iterator
from typing import Any

import yaml

from app.core.spec import Place

MAX_BYTES = 2_000_000
_MAX_DEPTH = 20
# A value takes far longer to check than a character does. This allows a pack 100,000 of them.
_CHARS_PER_VALUE = 40
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})


class Unreadable(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Document:
    def __init__(
        self, content: bytes, noun: str = "pack", max_bytes: int = MAX_BYTES, exact_keys_in: str | None = None
    ) -> None:
        """The letter case of keys is ignored, except in the mappings that are called `exact_keys_in`."""
        if len(content) > max_bytes:
            raise Unreadable(1, f"A {noun} has at most {max_bytes:,} bytes. Split it into several.")
        self._noun = noun
        self._exact_keys_in = exact_keys_in
        # Aliases repeat text, so a small file could otherwise stand for a huge one.
        self._max_chars = 2 * max_bytes
        self._events: Iterator[Any] = yaml.parse(content, yaml.CBaseLoader)
        self._lines: dict[Place, int] = {(): 1}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._chars = 0
        try:
            self.value = self._only_document()
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            advice = "Indent with spaces, and quote text that holds ': ' or starts with a symbol."
            raise Unreadable(line, f"This is not valid YAML: {error.problem}. {advice}") from None
        except yaml.reader.ReaderError as error:
            line = content[: error.position].count(b"\n") + 1
            raise Unreadable(line, f"This is not plain UTF-8 text: {error.reason}. Save it as UTF-8.") from None

    def line(self, place: Place) -> int:
        """The line on which the value starts, or else that of its nearest parent."""
        return self._lines[place] if place in self._lines else self.line(place[:-1])

    def _only_document(self) -> Any:
        value = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, ())) is not None:
                if value is not None:
                    raise _at(event, f"A file holds one {self._noun}. Move what follows `---` to a file of its own.")
                value = node
        return value

    def _node(self, event: Any, place: Place) -> Any:
        if len(place) > _MAX_DEPTH:
            raise _at(event, f"This is nested more than {_MAX_DEPTH} levels deep. Check its brackets.")
        # YAML would drop the first word of `!important notice`.
        if (tag := getattr(event, "tag", None)) and not tag.startswith("tag:yaml.org"):
            raise _at(event, f"YAML reads {tag[:60]} as a tag. Quote text that starts with !.")
        is_block = getattr(event, "style", None) in {"|", ">"}
        self._lines[place] = event.start_mark.line + 1 + is_block
        before = self._chars
        value: Any
        match event:
            case yaml.AliasEvent():
                if event.anchor not in self._anchors:
                    raise _at(event, f"Nothing above is marked &{event.anchor}. Quote text that starts with *.")
                value, size = self._anchors[event.anchor]
                self._count(event, size)
                return value
            case yaml.ScalarEvent():
                self._count(event, len(event.value))
                value = None if not event.style and event.value in _NULLS else event.value
            case yaml.SequenceStartEvent():
                value = [self._node(item, (*place, index)) for index, item in enumerate(self._children())]
            case _:
                value = self._mapping(place)
        self._count(event, _CHARS_PER_VALUE)
        if event.anchor:
            self._anchors[event.anchor] = value, self._chars - before
        return value

    def _mapping(self, place: Place) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merges = False
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise _at(event, "A key must be a word. Quote text that starts with { or [.")
            key = event.value.strip()
            key = key if place[-1:] == (self._exact_keys_in,) else key.lower()
            merges = merges or (key == "<<" and not event.style)
            if key in mapping:
                raise _at(event, f"{key[:60]} is given twice. Remove one.")
            mapping[key] = self._node(next(self._events), (*place, key))
        if merges and isinstance(mapping["<<"], dict):
            mapping = mapping.pop("<<") | mapping
        return mapping

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: Any, chars: int) -> None:
        self._chars += chars
        if self._chars > self._max_chars:
            raise _at(event, f"The {self._noun} has too many values, or its aliases expand to too much text. Split it.")


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Writer.add_representer(
    str, lambda writer, text: writer.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=120)


def _at(event: Any, message: str) -> Unreadable:
    return Unreadable(event.start_mark.line + 1, message)
