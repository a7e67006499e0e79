"""A tool's arguments as a form, and its result as parts of a page. An upstream may send any shape of either."""

from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from app.core.change import CONFIRM
from app.core.codec import Json, loads
from app.core.text import as_text


class Field(NamedTuple):
    name: str
    is_required: bool
    schema: Json

    @property
    def is_confirmation(self) -> bool:
        """The gateway's own, which the Commit button fills in. An upstream's `confirm` is an ordinary argument."""
        return self.name == CONFIRM.name and self.schema == CONFIRM.schema()

    @property
    def types(self) -> list[Any]:
        variants = [self.schema, *_listed(self.schema.get("anyOf")), *_listed(self.schema.get("oneOf"))]
        return [name for each in variants if isinstance(each, dict) for name in _listed(each.get("type"))]

    @property
    def choices(self) -> Json:
        """Each value that it allows, by the text that stands for it."""
        values = _listed(self.schema.get("enum")) or ([True, False] if self.types == ["boolean"] else [])
        return {as_text(value): value for value in values}

    def value(self, text: str) -> Any:
        if text in self.choices:
            return self.choices[text]
        if "string" not in self.types:
            with suppress(ValueError):
                return loads(text.encode())
        return text


def fields(tool: Json) -> list[Field]:
    schema = tool["inputSchema"]
    return [
        Field(name, name in _listed(schema.get("required")), each if isinstance(each, dict) else {})
        for name, each in (schema.get("properties") or {}).items()
    ]


def blocks(result: Json) -> list[Json]:
    """Each content block's text and, where that is a JSON object, its parts. A table has no text."""
    texts = [_text(block) for block in result.get("content") or ()]
    return [_readable(text) for text in texts or [as_text(result.get("structuredContent", "The result is empty."))]]


def _text(block: Json) -> str:
    match block:
        case {"text": str(text)} | {"resource": {"text": str(text)}} | {"uri": str(text)}:
            return text
    return f"[{block.get('type')} content, which this page cannot show]"


def _readable(text: str) -> Json:
    data = None
    with suppress(ValueError):
        data = loads(text.encode())
    match data:
        case {"columns": list(columns), "rows": list(rows)} if all(isinstance(each, dict) for each in columns) and all(
            isinstance(each, list) for each in rows
        ):
            return {"text": None, "data": data}
        case dict():
            return {"text": orjson.dumps(data, option=orjson.OPT_INDENT_2).decode(), "data": data}
    return {"text": text, "data": {}}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
