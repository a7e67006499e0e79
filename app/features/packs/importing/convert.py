"""From another server's file to a pack's YAML. A tool keeps its meaning, or is left out with the reason."""

import codecs
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from app.core.codec import Json
from app.core.errors import Failure, invalid
from app.core.feature import BUILT_IN_TOOLS, MAX_TOOL_NAME
from app.core.text import some, visible
from app.features.packs.document import MAX_BYTES
from app.features.packs.file import PackFile
from app.features.packs.importing import dbhub, toolbox
from app.features.packs.importing.foreign import VARIABLE, ForeignFile, ForeignTool, without_empty
from app.features.packs.statements import guarded_anywhere
from app.postgres.guard.read_guard import DATA_CHANGES

_MAX_PACK_NAME = 40
_MAX_PARAMETER_NAME = 64
_LABEL = "imported"


class Imported(NamedTuple):
    text: str
    tool_count: int
    notes: list[str]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if not value.replace("\n", "").isprintable():
            style = '"'
        elif "\n" in value:
            style = "|"
        return super().represent_scalar(tag, value, style)


def import_pack(path: Path, name: str | None = None, source: str | None = None) -> Imported:
    file = _read(path)
    secrets = file.secrets()
    chosen = _of_one_source(file, source)
    taken = {*BUILT_IN_TOOLS}
    originals = {each.name for each in chosen}
    tools = []
    for tool in chosen:
        with file.trying(tool.name):
            valid = re.sub(r"^(?![A-Za-z])", "tool_", re.sub(r"[^A-Za-z0-9_-]", "_", tool.name))
            new_name = _unused(valid, taken | (originals - {tool.name}), MAX_TOOL_NAME)
            tools.append(_carried(tool, new_name, secrets))
            taken.add(new_name)
            file.notes += [f"Tool {tool.name}: {note}" for note in tool.notes]
    notes = [visible(secrets.sub("***", note)) for note in file.notes]
    if not tools:
        hint = "Give a Toolbox tools.yaml with postgres-sql tools, or a dbhub.toml with custom tools."
        raise invalid(f"{path} has no tool that can be imported.", "\n".join([hint, *notes]))
    if name is None:
        name = re.sub(r"[^a-z0-9_]+", "-", chosen[0].source.lower()).strip("-_")[:_MAX_PACK_NAME] or _LABEL
    try:
        return Imported(_checked({"name": name, "tools": tools}), len(tools), notes)
    except Failure as failure:
        raise invalid(f"The pack would be refused: {failure.message}", "Check --name, or split the file.") from None


def _read(path: Path) -> ForeignFile:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise invalid(f"{path} has more than {MAX_BYTES:,} bytes.", "Split it, and import each part.")
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = re.sub(r"\r\n?", "\n", content.decode("utf-16" if is_wide else "utf-8-sig"))
        suffix = path.suffix.lower()
        has_tables = suffix not in {".yaml", ".yml"} and re.search(r"(?m)^[ \t]*\[\[ *(sources|tools) *]]", text)
        return dbhub.read(text) if suffix == ".toml" or has_tables else toolbox.read(text)
    except OSError as error:
        raise invalid(f"{path} cannot be read: {error.strerror}.", "Give a tools.yaml or a dbhub.toml.") from None
    except UnicodeError:
        raise invalid(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except RecursionError:
        raise invalid(f"{path} is nested too deeply.", "Check its brackets.") from None


def _of_one_source(file: ForeignFile, source: str | None) -> list[ForeignTool]:
    """A pack runs on one database, where another source's statement could read or change the wrong rows."""
    used = list(dict.fromkeys(tool.source for tool in file.tools))
    hint = f"Pass --source with one of: {visible(file.secrets().sub('***', some(used)))}."
    if source is None and len(used) > 1:
        raise invalid("The tools use several sources, and a pack runs on one database.", hint)
    if source is not None and used and source not in used:
        raise invalid(f"No tool that can be imported has the source {source}.", hint)
    for tool in file.tools:
        if source not in {None, tool.source}:
            file.notes.append(f"Left out tool {tool.name}: It has another source. Import --source {tool.source} too.")
    return [tool for tool in file.tools if source in {None, tool.source}]


def _carried(tool: ForeignTool, name: str, secrets: re.Pattern[str]) -> Json:
    for text in _texts([tool.name, tool.description, tool.statement, tool.parameters]):
        if secrets.search(text):
            raise invalid("It holds a source's password or a connection string.", "Remove that, and import again.")
        if variable := VARIABLE.search(text):
            message = f"It uses the environment variable {variable[1]}, and a pack reads none."
            raise invalid(message, "Write the value in its place, and import again.")
    if name != tool.name:
        tool.notes.append(f"It is now {name}, as its name is taken or not valid in a pack. Update what calls it.")
    declared = without_empty(
        {
            "name": name,
            "description": tool.description.strip(),
            "parameters": list(_parameters(tool)),
            "statement": tool.statement.strip(),
            "max_rows": tool.max_rows,
        }
    )
    try:
        _checked({"name": _LABEL, "tools": [declared]})
    except Failure as failure:
        reason = failure.message.replace(f"{name}: ", "")
        raise invalid(f"A pack would refuse it: {reason}", "Then import again.") from None
    if guarded_anywhere(declared["statement"]).kind in DATA_CHANGES:
        if tool.is_read_only:
            raise invalid("It is marked read-only, but its statement writes.", "Remove the mark if it should write.")
        tool.notes.append("It writes, so each call is now previewed and confirmed. Give its callers db:write.")
    return declared


def _parameters(tool: ForeignTool) -> Iterator[Json]:
    taken = {each["name"] for each in tool.parameters}
    for each in tool.parameters:
        name = re.sub(r"^(?![A-Za-z_])", "_", re.sub(r"[^A-Za-z0-9_]", "_", each["name"]))[:_MAX_PARAMETER_NAME]
        if name != each["name"]:
            taken.add(name := _unused(name, taken, _MAX_PARAMETER_NAME))
            tool.notes.append(f"{each['name']} is now {name}, as it is not a valid name in a pack. Update its callers.")
        is_text = each.get("items", each["type"]) in {"string", "list"}
        values = {key: _decoded(each[key]) for key in ("default", "enum") if key in each and not is_text}
        yield without_empty(each | values | {"name": name})


def _decoded(value: Any) -> Any:
    """So that the pack says 10 and not '10'. What does not decode is for the pack's own check to refuse."""
    if isinstance(value, list):
        return [_decoded(each) for each in value]
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(value.lower())
    return value


def _unused(name: str, taken: Collection[str], longest: int) -> str:
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    return next(each for ending in endings if (each := name[: longest - len(ending)] + ending) not in taken)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | Sequence):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _checked(pack: Json) -> str:
    text = yaml.dump(pack, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    try:
        PackFile(_LABEL, text.encode())
    except Failure as failure:
        # The lines are those of a text that the person never sees.
        raise invalid(re.sub(rf"\n{_LABEL}:\d+:", "", failure.hint).strip(), "") from None
    return text
