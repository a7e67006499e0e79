"""What the readers of other servers' files share: the shape that they read into, and what must not leave the file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from app.core.codec import Json
from app.core.errors import Failure, invalid

Scalar = str | bool | int | float
VARIABLE = re.compile(r"\$\{(\w+)(?::[^}\n]*)?\}")
_TYPES = {"string": "string", "integer": "integer", "float": "number", "boolean": "boolean", "array": "list"}
_CONNECTION_STRING = (
    r"(?i:\bpostgres(?:ql)?://\S+|://[^\s/:@]*:[^\s@]+@|\b(?:host|dbname)=\S+ (?:\w+=\S+ ){0,20}password=\S+)"
)


class Shape(BaseModel):
    # An unknown key may be a restriction, and dropping it would widen the tool.
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_keys(cls, given: Any) -> Any:
        return without_empty(given) if isinstance(given, dict) else given


class ForeignParameter(Shape):
    name: str
    type: str
    description: str = ""
    required: bool = True
    default: Scalar | list[Scalar] | None = None

    def declared(self) -> Json:
        """In a pack's terms. In both formats a default overrules `required`."""
        declared: Json = {"name": self.name, "type": pack_type(self), "description": self.description or self.name}
        if self.default is not None:
            return declared | {"default": self.default}
        return declared if self.required else declared | {"required": False}


@dataclass
class ForeignTool:
    name: str
    source: str
    description: str
    statement: str
    parameters: list[Json]
    is_read_only: bool
    max_rows: int | None = None
    notes: list[str] = field(default_factory=list)
    """What to tell the person if the tool is carried over."""


@dataclass
class ForeignFile:
    sources: dict[str, Json] = field(default_factory=dict)
    tools: list[ForeignTool] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def trying(self, tool_name: str) -> Iterator[None]:
        """A tool that cannot be carried over becomes a note, and does not stop the others."""
        try:
            try:
                yield
            except ValidationError as error:
                raise _misshapen(error) from None
        except Failure as failure:
            self.notes.append(f"Left out tool {tool_name}: {failure}")

    def secrets(self) -> re.Pattern[str]:
        """Matches any connection string, and the passwords of this file's sources."""
        passwords = {each for source in self.sources.values() for each in _passwords(source)}
        # Sample files use these as passwords, and ordinary SQL and descriptions are full of them.
        passwords -= {"", "postgres", "password"}
        words = [rf"(?<!\w){re.escape(each)}(?!\w)" for each in sorted(passwords, key=len, reverse=True)]
        return re.compile("|".join([_CONNECTION_STRING, *words]))


def without_empty(keys: Json) -> Json:
    return {key: value for key, value in keys.items() if key == "default" or value not in (None, [])}


def pack_type(parameter: ForeignParameter) -> str:
    if parameter.type not in _TYPES:
        message = f"A pack has no type like that of its parameter {parameter.name}."
        raise invalid(message, "Use string, integer, float, boolean or array. For a map, cast a string to jsonb.")
    return _TYPES[parameter.type]


def text_at(entry: Mapping[str, Any], *keys: str) -> str:
    return next((entry[key] for key in keys if isinstance(entry.get(key), str)), "")


def tables(given: Any, problem: str) -> list[Json]:
    if not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
        raise invalid(problem, "Correct the file, so that its own server would accept it.")
    return given


def not_postgres(source: str) -> Failure:
    return invalid(f"Its source {source} is not PostgreSQL.", "Keep that server for it, and add it as an upstream.")


def not_declared_sql() -> Failure:
    return invalid(
        "It is not a declared PostgreSQL statement.",
        "Use Gatepost's query, execute and describe_schema or the dba pack, or add its server as an upstream.",
    )


def _passwords(source: Json) -> Iterable[str]:
    yield from (text_at(source, key) for key in ("password", "ssh_password", "ssh_passphrase"))
    for found in re.findall(r"://[^:/]*:(.*)@|password=([^&\s]+)", text_at(source, "dsn")):
        yield from (*found, *map(unquote, found))


def _misshapen(error: ValidationError) -> Failure:
    first = error.errors()[0]
    key = ".".join(str(part + 1) if isinstance(part, int) else part for part in first["loc"])
    if first["type"] == "extra_forbidden":
        return invalid(f"A pack has nothing like its {key}.", "Remove that key if the tool is safe without it.")
    return invalid(f"Its {key} is wrong: {first['msg']}.", "Correct it, and import again.")
