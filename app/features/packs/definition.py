"""The shape of a pack. It gives the validation, the stored form and the JSON Schema for editors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from app.core.errors import Failure
from app.core.feature import MAX_TOOL_NAME
from app.core.parameters import Parameter, Type
from app.core.spec import Folded, Place, Spec, Text


def _fits_cursor(name: str) -> str:
    if len(name) > MAX_TOOL_NAME:
        raise ValueError(f"Cursor drops a tool whose name is too long. Use at most {MAX_TOOL_NAME} characters")
    return name


Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$"), AfterValidator(_fits_cursor)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=64)]


class ParameterSpec(Spec):
    name: Variable
    type: Annotated[Type, Folded]
    description: Text
    required: bool | None = None
    """A parameter is required unless it has a default or this is false."""
    default: Any = None
    enum: list[Any] = []
    minimum: int | float | None = None
    maximum: int | float | None = None
    max_length: int | None = Field(None, ge=1)
    """The most characters in a string, or items in a list."""
    items: Annotated[Literal["string", "integer", "number", "boolean", "date"], Folded] | None = None
    """The type of a list's items. Enum and bounds then apply to each."""
    ask: Text | None = None
    """If a tool is called without this value, the person is asked this question."""
    default_from: Annotated[Literal["roots"], Folded] | None = None
    """If a tool is called without this list, it gets the URIs of the client's roots."""
    complete: Text | None = None
    """SQL whose first column suggests values in a resource or prompt. $1 is what was typed so far."""

    @property
    def is_required(self) -> bool:
        if self.required is None:
            return "default" not in self.model_fields_set and not self.default_from
        return self.required

    @cached_property
    def parameter(self) -> Parameter:
        items = self.items or ("string" if self.type == "list" else None)
        enum = [Parameter("Each enum value", items or self.type, "").check(each) for each in self.enum]
        bounds = self.minimum, self.maximum, self.max_length
        plain = Parameter(self.name, self.type, self.description, self.is_required, None, enum, *bounds, items)
        if self.default is None:
            return plain
        return replace(plain, default=replace(plain, name="The default", description="").check(self.default))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        is_numeric = (self.items or self.type) in {"integer", "number"}
        contradictions = {
            "A required parameter cannot have a default": self.required and self.default is not None,
            "Only a list has items": self.items and self.type != "list",
            "Only a list can take the client's roots": self.default_from and self.type != "list",
            "A person cannot be asked for a list": self.ask and self.type == "list",
            "A parameter with a default is never asked for": self.ask and self.default is not None,
            "Only numbers have a minimum or maximum": not is_numeric and {self.minimum, self.maximum} != {None},
            "Only a string or a list has a max_length": self.max_length and self.type not in {"string", "list"},
        }
        for message, is_present in contradictions.items():
            if is_present:
                raise ValueError(f"{message}. Remove one of the two")
        try:
            _ = self.parameter
        except Failure as failure:
            raise ValueError(str(failure).rstrip(". ")) from None
        return self


class Offered(Spec):
    name: Name
    description: Text
    parameters: list[ParameterSpec] = []


class ToolSpec(Offered):
    statement: Text
    """A read, or one INSERT, UPDATE, DELETE or MERGE. $1, $2... follow the order of the parameters."""
    max_rows: int | None = Field(None, ge=1)
    """The tenant's own limit applies too."""
    summarize: Text | None = None
    """An instruction with which the client's model is asked to summarise the rows."""
    needs_write_scope: bool = True
    """If false, the packs scope is enough to use this tool even though it writes."""
    optional: bool = False
    """Leave the tool out for a tenant whose database lacks a table, view or function that it uses."""


class ResourceSpec(Offered):
    uri: Text
    """Such as orders://open, or with parameters orders://order/{id}."""
    statement: Text
    template: Text | None = None
    """Jinja text that is given the parameters and `rows`. Without it the resource is JSON."""
    mime_type: Text | None = None
    listing: Text | None = None
    """SQL for the instances to list, with one column for each parameter, in their order."""


class QuerySpec(Spec):
    name: Variable
    """The variable that holds its rows in the messages."""
    parameters: list[Variable] = []
    """Which of the prompt's parameters are $1, $2..."""
    statement: Text


class MessageSpec(Spec):
    role: Annotated[Literal["user", "assistant"], Folded] = "user"
    template: Text
    """Jinja text that is given the parameters and each query's rows."""


class PromptSpec(Offered):
    queries: list[QuerySpec] = []
    messages: list[MessageSpec] = Field(min_length=1)


class Pack(Spec):
    """A Gatepost pack."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]*$", max_length=40), Folded]
    description: str = ""
    database: Annotated[Text, Folded] | None = None
    """Which of the tenant's databases it runs on. Without this, the default one."""
    allow: list[Text] = []
    """Functions and views that the guard would refuse, which this pack's own statements may use."""
    tools: list[ToolSpec] = []
    resources: list[ResourceSpec] = []
    prompts: list[PromptSpec] = []

    def stored(self) -> str:
        return self.model_dump_json(exclude_unset=True)

    def for_database(self, name: str) -> dict[str, Any]:
        """A copy that runs on that database, with names of its own. It has yet to be validated."""
        copy = self.model_dump(exclude_unset=True)
        copy.update(name=f"{self.name}-{name}", database=name)
        prefix = name if name[0].isalpha() else f"db{name}"
        for (section, index), _ in self.entries():
            entry = copy[str(section)][index]
            entry["name"] = f"{prefix}_{entry['name']}"
            entry["description"] += f" It uses the database {name}."
            if "uri" in entry:
                entry["uri"] = f"{prefix.replace('_', '-')}-{entry['uri']}"
        return copy

    def entries(self) -> Iterator[tuple[Place, Offered]]:
        for section in ("tools", "resources", "prompts"):
            for index, entry in enumerate(getattr(self, section)):
                yield (section, index), entry
