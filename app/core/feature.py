"""What a feature offers a tenant: tools, resources and prompts."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from app.core.call import Call
from app.core.change import CONFIRM, Change
from app.core.codec import Json, dumps
from app.core.model import Scope, Tenant
from app.core.parameters import Parameter, check_arguments, input_schema

READ_ONLY: Json = {"readOnlyHint": True, "openWorldHint": False}
ADDITIVE: Json = {"destructiveHint": False, "openWorldHint": False}
DESTRUCTIVE: Json = {"destructiveHint": True, "openWorldHint": False}

# Cursor drops a tool unless its name and the server's, "gatepost", stay under 60 characters together.
MAX_TOOL_NAME = 50
BUILT_IN_SCHEMES = frozenset({"pg", "task", "upstream"})
BUILT_IN_TOOLS = frozenset(
    {
        *("whoami", "query", "describe_schema", "execute"),
        *("create_task", "list_tasks", "get_task", "claim_task", "renew_lease"),
        *("add_artifact", "handoff_task", "complete_task", "review_task"),
    }
)

Access = Scope | Callable[[frozenset[Scope]], Scope | None] | None
"""The scope that something needs, or a rule that names the one which a caller lacks."""

Completer = Callable[[Call, str, str], Awaitable[Sequence[str]]]
"""Given an argument's name and what was typed so far, the values to suggest."""


def all_of(*needed: Scope) -> Access:
    return lambda held: next((scope for scope in needed if scope not in held), None)


def any_of(*enough: Scope) -> Access:
    return lambda held: enough[0] if held.isdisjoint(enough) else None


def missing_scope(access: Access, held: frozenset[Scope]) -> Scope | None:
    if callable(access):
        return access(held)
    return None if access in held else access


def text_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


def json_result(value: object) -> Json:
    return text_result(dumps(value))


def text_contents(uri: str, text: str, mime_type: str = "text/plain") -> Json:
    return {"contents": [{"uri": uri, "mimeType": mime_type, "text": text}]}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Sequence[Parameter]
    run: Callable[[Call, Json], Awaitable[Json | Change]]
    """A tool that returns a Change must have CONFIRM among its parameters."""
    scope: Access
    annotations: Json

    @cached_property
    def listing(self) -> Json:
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": input_schema(self.parameters),
            "annotations": self.annotations,
        }

    @cached_property
    def mirrors_headers(self) -> bool:
        """Whether a 2026 client repeats some of its arguments in Mcp-Param-* headers."""
        return '"x-mcp-header"' in dumps(self.listing)

    def check(self, arguments: Json) -> Json:
        if "confirm" in arguments and CONFIRM in self.parameters:
            # The pipeline reads it, and can say better what is wrong with `confirm: true`.
            arguments = arguments | {"confirm": None}
        return check_arguments(self.parameters, arguments)


@dataclass(frozen=True)
class Resource:
    uri: str
    """Fixed, or an RFC 6570 template. `read` gets the template's variables."""
    name: str
    description: str
    read: Callable[[Call, Json], Awaitable[Json]]
    scope: Access
    mime_type: str = "text/plain"
    instances: Callable[[Call], Awaitable[Sequence[Json]]] | None = None
    """For a template, the variables of each instance to list."""
    complete: Completer | None = None

    @property
    def is_template(self) -> bool:
        return "{" in self.uri

    @cached_property
    def listing(self) -> Json:
        return {
            "uriTemplate" if self.is_template else "uri": self.uri,
            "name": self.name,
            "description": self.description,
            "mimeType": self.mime_type,
        }


@dataclass(frozen=True)
class Prompt:
    name: str
    description: str
    parameters: Sequence[Parameter]
    render: Callable[[Call, Json], Awaitable[Json]]
    scope: Access
    complete: Completer | None = None

    @cached_property
    def listing(self) -> Json:
        arguments = [
            {"name": each.name, "description": each.description, "required": each.required} for each in self.parameters
        ]
        return {"name": self.name, "description": self.description, "arguments": arguments}


Offering = Tool | Resource | Prompt


class Feature(Protocol):
    def offer(self, tenant: Tenant) -> Sequence[Offering]:
        """Must not wait on anything. Asked again after the tenant's `changed` event."""
