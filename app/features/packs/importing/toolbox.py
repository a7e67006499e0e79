"""MCP Toolbox's tools.yaml: maps under `sources` and `tools`, or one document for each entry."""

import re
from collections.abc import Hashable, Iterator
from typing import Any

import yaml
from pydantic import Field

from app.core.codec import Json
from app.core.errors import invalid
from app.features.packs.importing.foreign import (
    VARIABLE,
    ForeignFile,
    ForeignParameter,
    ForeignTool,
    Scalar,
    Shape,
    not_declared_sql,
    not_postgres,
    pack_type,
    tables,
    text_at,
)

_BY_IDENTITY = "Use Gatepost's members and scopes for who may call it, and row-level security for whose rows they see."
_UNSUPPORTED = {
    "templateParameters": "A pack never splices text into SQL. Write one tool for each table or column, or use CASE.",
    "authRequired": f"{_BY_IDENTITY} Then remove the key.",
    "scopesRequired": f"{_BY_IDENTITY} Then remove the key.",
    "authServices": f"The caller could choose a value that came from their sign-in. {_BY_IDENTITY}",
    "authSources": f"The caller could choose a value that came from their sign-in. {_BY_IDENTITY}",
    "excludedValues": "List allowedValues instead, or exclude them in the statement.",
    "escape": "A pack binds values as they are. Remove the key, and add the quotes in the statement if it needs them.",
    "embeddedBy": "Gatepost makes no embeddings. Take the vector as an array of float.",
    "valueFromParam": "Remove that parameter, and use the other one's $number twice.",
}
_OTHER_KINDS = {
    "toolset": "A pack is one set of tools. Split the pack's file if you need several.",
    "authService": "Gatepost signs people in itself. Give them tokens, or set up OAuth.",
    "prompt": "Only tools are imported. Write it under the pack's `prompts`.",
}
_WORDS = r"[^\\^$*+?()\[\]{}]+"
_ALTERNATIVES = re.compile(rf"\^?(?:\((?:\?:)?({_WORDS})\)|({_WORDS}))\$?")
# Toolbox fills variables in before it parses, so their braces need not be valid YAML. These stand in for the braces.
_OPEN, _CLOSE = "\ue000", "\ue001"


class _Loader(yaml.SafeLoader):
    """Values stay text, as in a pack, so that `no` and `02134` mean what the declared type says."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_scalar(self, node: Any) -> Any:
        return str(super().construct_scalar(node)).replace(_OPEN, "${").replace(_CLOSE, "}")

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: set[Hashable] = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                raise yaml.MarkedYAMLError(problem_mark=key.start_mark)
            seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Merges of merges would otherwise double in size at each level.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())


class _Value(ForeignParameter):
    allowed: list[Scalar] = Field([], alias="allowedValues")
    minimum: int | float | None = Field(None, alias="minValue")
    maximum: int | float | None = Field(None, alias="maxValue")


class _Items(_Value):
    name: str = "items"


class _Parameter(_Value):
    items: _Items | None = None


class _Hints(Shape, extra="ignore"):
    is_read_only: bool = Field(False, alias="readOnlyHint")


class _Tool(Shape):
    source: str
    description: str
    statement: str
    parameters: list[_Parameter] = Field([])
    annotations: _Hints | None = None


def read(text: str) -> ForeignFile:
    entries = list(_entries(text))
    file = ForeignFile({name: entry for kind, name, entry in entries if kind == "source"})
    for kind, name, entry in entries:
        if kind == "tool":
            with file.trying(name):
                file.tools.append(_carried(name, entry, file.sources.get(text_at(entry, "source"), {})))
        elif kind != "source":
            advice = _OTHER_KINDS.get(kind, "A pack has nothing like it. Keep Toolbox for what needs it.")
            file.notes.append(f"Left out {kind} {name}: {advice}")
    return file


def _documents(text: str) -> list[Any]:
    try:
        return [each for each in yaml.load_all(VARIABLE.sub(rf"{_OPEN}\1{_CLOSE}", text), _Loader) if each]
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # The parser's own words can quote a password. All but the first class come from tags such as !!int.
        mark = getattr(error, "problem_mark", None)
        message = f"The file is not valid YAML{f' at line {mark.line + 1}' if mark else ''}."
        hint = "Indent with spaces, give each key once, and quote text that holds ': ' or starts with a symbol."
        raise invalid(message, hint) from None


def _entries(text: str) -> Iterator[tuple[str, str, Json]]:
    """Each entry's kind, name and keys. Versions differ in whether a kind is plural."""
    for document in tables(_documents(text), "The file is neither a Toolbox tools.yaml nor a DBHub dbhub.toml."):
        if kind := text_at(document, "kind"):
            rest = {key: value for key, value in document.items() if key not in {"kind", "name"}}
            yield kind.removesuffix("s"), text_at(document, "name"), rest
            continue
        for section, entries in document.items():
            if isinstance(entries, dict):
                for name, entry in entries.items():
                    yield str(section).removesuffix("s"), str(name), entry if isinstance(entry, dict) else {}
            elif entries and section in {"sources", "tools"}:
                hint = "If this is a pack already, add it with `gatepost pack add`."
                raise invalid(f"In a Toolbox file, {section} has a key for each name, and here it does not.", hint)


def _carried(name: str, entry: Json, source: Json) -> ForeignTool:
    if text_at(entry, "type", "kind") != "postgres-sql":
        raise not_declared_sql()
    # The source may be in another file.
    if source and not text_at(source, "type", "kind").endswith("postgres"):
        raise not_postgres(text_at(entry, "source"))
    listed = entry.get("parameters")
    for part in [entry, *(listed if isinstance(listed, list) else [])]:
        _refuse_unsupported(part)
    tool = _Tool.model_validate({key: value for key, value in entry.items() if key not in {"kind", "type", "name"}})
    is_read_only = text_at(source, "readOnly").lower() == "true"
    is_read_only |= bool(tool.annotations and tool.annotations.is_read_only)
    parameters = [_declared(each) for each in tool.parameters]
    return ForeignTool(name, tool.source, tool.description, tool.statement, parameters, is_read_only)


def _refuse_unsupported(part: Any) -> None:
    for key, advice in _UNSUPPORTED.items():
        if isinstance(part, dict) and part.get(key):
            raise invalid(f"It uses {key}.", advice)


def _declared(parameter: _Parameter) -> Json:
    declared, each = parameter.declared(), parameter.items or parameter
    if parameter.type == "array":
        if not parameter.items or (parameter.allowed and each.allowed):
            message = f"Its array {parameter.name} needs `items`, and at most one list of allowedValues."
            raise invalid(message, "Give the type and the allowedValues under `items`.")
        declared["items"] = pack_type(each)
    enum = [value for allowed in each.allowed or parameter.allowed for value in _literals(parameter.name, allowed)]
    return declared | {"enum": enum, "minimum": each.minimum, "maximum": each.maximum}


def _literals(name: str, allowed: Scalar) -> list[Scalar]:
    """Toolbox reads an allowed value as a regular expression. Only one that spells its values out can be an enum."""
    if not isinstance(allowed, str) or not allowed:
        return [allowed]
    if found := _ALTERNATIVES.fullmatch(allowed):
        return [*(found[1] or found[2]).split("|")]
    message = f"The allowedValues of {name} hold a regular expression."
    raise invalid(message, "List the values, or remove the key and test the value with ~ in the statement.")
