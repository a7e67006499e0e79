"""A tool's parameters: one declaration gives both the JSON Schema and the check."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import orjson

from app.core.codec import Json, dumps, loads
from app.core.errors import invalid

Type = Literal["string", "integer", "number", "boolean", "date", "list"]


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    type: Type
    description: str
    required: bool = False
    default: Any = None
    enum: Sequence[Any] = ()
    minimum: float | None = None
    maximum: float | None = None
    max_length: int | None = None
    items: Type | None = None
    """The type of a list's items, to which `enum` and the bounds then apply."""

    def schema(self) -> Json:
        rules = {"enum": list(self.enum) or None, "minimum": self.minimum, "maximum": self.maximum}
        if self.type == "list":
            schema: Json = {"type": "array", "items": _without_nulls(_type_schema(self.items) | rules)}
        else:
            schema = _type_schema(self.type) | rules
        return _without_nulls(schema | {"description": self.description, "default": self.default})

    def check(self, value: Any) -> Any:
        converted = self._convert(value, self.type)
        if self.max_length is not None and len(converted) > self.max_length:
            raise invalid(f"{self.name} is too long.", f"Its limit is {self.max_length:,}.")
        if self.type != "list":
            return self._within_rules(converted)
        if self.items is None:
            return converted
        return [self._within_rules(self._convert(item, self.items)) for item in converted]

    def _convert(self, value: Any, kind: Type) -> Any:
        convert, expected = _CONVERTERS[kind]
        try:
            return convert(value)
        except ValueError:
            raise invalid(f"{self.name} must be {expected}, not {dumps(value)[:60]}.", self.description) from None

    def _within_rules(self, value: Any) -> Any:
        if self.enum and value not in self.enum:
            choices = ", ".join(map(str, self.enum))
            raise invalid(f"{self.name} cannot be {dumps(value)[:60]}.", f"Use one of: {choices}.")
        if self.minimum is not None and float(dumps(value)) < self.minimum:
            raise invalid(f"{self.name} must be at least {self.minimum}.", self.description)
        if self.maximum is not None and float(dumps(value)) > self.maximum:
            raise invalid(f"{self.name} must be at most {self.maximum}.", self.description)
        return value


def input_schema(parameters: Sequence[Parameter]) -> Json:
    return _without_nulls(
        {
            "type": "object",
            "properties": {parameter.name: parameter.schema() for parameter in parameters},
            "required": [parameter.name for parameter in parameters if parameter.required] or None,
            "additionalProperties": False,
        }
    )


def check_arguments(parameters: Sequence[Parameter], arguments: Mapping[str, Any]) -> Json:
    """A value for every parameter, in their order. A null counts as left out."""
    checked = {}
    for parameter in parameters:
        value = arguments.get(parameter.name)
        checked[parameter.name] = parameter.default if value is None else parameter.check(value)
    if not arguments.keys() <= checked.keys():
        unknown = arguments.keys() - checked.keys()
        hint = f"The arguments are: {', '.join(checked)}." if checked else "This takes no arguments."
        raise invalid(f"There is no argument {min(unknown)[:60]!r}.", hint)
    for parameter in parameters:
        if parameter.required and checked[parameter.name] is None:
            raise invalid(f"{parameter.name} is missing.", parameter.description)
    return checked


def _without_nulls(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if value is not None}


def _type_schema(kind: Type | None) -> Json:
    return {"type": "string", "format": "date"} if kind == "date" else {"type": kind}


def _expect(value: Any, *types: type) -> Any:
    """Models send "5" for 5 and "[1]" for [1], so text is decoded where text was not asked for."""
    if isinstance(value, str):
        value = loads(value.encode())
    if type(value) not in types:
        raise ValueError
    return value


def _string(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if not isinstance(value, str) or "\0" in value:
        raise ValueError
    return value


def _integer(value: Any) -> int:
    number = _expect(value, int, float)
    if isinstance(number, float) and not (number.is_integer() and abs(number) < 2**53):
        raise ValueError
    return int(number)


def _number(value: Any) -> Any:
    number = _expect(value, int, float, orjson.Fragment)
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError
    return number


def _date(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\d{4}-\d\d-\d\d", value.strip()):
        raise ValueError
    return date.fromisoformat(value.strip()).isoformat()


_CONVERTERS: dict[Type, tuple[Callable[[Any], Any], str]] = {
    "string": (_string, "text with no NUL character"),
    "integer": (_integer, "a whole number"),
    "number": (_number, "a number"),
    "boolean": (
        lambda value: _expect(value.lower() if isinstance(value, str) else value, bool),
        "true or false",
    ),
    "date": (_date, "a date such as 2027-01-31"),
    "list": (lambda value: _expect(value, list), "a list"),
}
