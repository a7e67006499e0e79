"""DBHub's dbhub.toml."""

import re
import tomllib

from pydantic import Field

from app.core.codec import Json
from app.core.errors import invalid
from app.features.packs.importing.foreign import (
    ForeignFile,
    ForeignParameter,
    ForeignTool,
    Scalar,
    Shape,
    not_declared_sql,
    not_postgres,
    tables,
    text_at,
)

_BUILT_IN = frozenset({"execute_sql", "search_objects", "explain_sql", "health_check"})


class _Parameter(ForeignParameter):
    allowed_values: list[Scalar] = Field([])


class _Limits(Shape):
    readonly: bool = False
    max_rows: int | None = None


class _Tool(_Limits):
    name: str
    source: str
    description: str
    statement: str
    parameters: list[_Parameter] = Field([])


def read(text: str) -> ForeignFile:
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        # The parser's own words can quote a password.
        where = re.search(r"at (line \d+)", str(error))
        message = f"The file is not valid TOML at {where[1] if where else 'its end'}."
        raise invalid(message, "Check the quotes and brackets there, and that no key is given twice.") from None
    sources = tables(document.get("sources", []), "Each source must be a [[sources]] table.")
    file = ForeignFile({text_at(each, "id"): each for each in sources})
    for entry in tables(document.get("tools", []), "Each tool must be a [[tools]] table."):
        name = text_at(entry, "name")
        with file.trying(name or "with no name"):
            if name in _BUILT_IN:
                raise not_declared_sql()
            file.tools.append(_carried(entry, file.sources.get(text_at(entry, "source"), {})))
    return file


def _carried(entry: Json, source: Json) -> ForeignTool:
    scheme = re.match(r"(\w+)://", text_at(source, "dsn"))
    engine = text_at(source, "type") or (scheme[1] if scheme else "")
    if engine.lower() not in {"", "postgres", "postgresql"}:
        raise not_postgres(text_at(entry, "source"))
    # Older versions set these on the source.
    inherited = {key: source[key] for key in _Limits.model_fields if key in source}
    tool = _Tool.model_validate(inherited | entry)
    parameters = [each.declared() | {"enum": each.allowed_values} for each in tool.parameters]
    notes = [
        f"DBHub does not say what {each.name} holds, so it is a list of strings. Set its `items` if that is wrong."
        for each in tool.parameters
        if each.type == "array"
    ]
    if not engine:
        notes.append(f"The file does not say what {tool.source} is. Check that it is PostgreSQL.")
    if "search_path" in source:
        notes.append("Its source's search_path is not carried over. Put the schema before each table's name.")
    return ForeignTool(
        tool.name, tool.source, tool.description, tool.statement, parameters, tool.readonly, tool.max_rows, notes
    )
