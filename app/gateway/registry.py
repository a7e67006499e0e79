"""Everything that a tenant's features offer, and the part of it that a caller may use."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, TypeVar
from uuid import UUID

import orjson
from mcp_types import INVALID_PARAMS

from app.aio.budget import offload_if
from app.core import sdk
from app.core.codec import Json, compact
from app.core.errors import ProtocolError, not_found
from app.core.events import Event, Events
from app.core.feature import Feature, Offering, Prompt, Resource, Tool, missing_scope
from app.core.model import Caller, Scope, Tenant

T = TypeVar("T", bound=Offering)
Section = Literal["tools", "prompts", "resources", "resourceTemplates"]

_LARGE_CHARS = 10_000


class Registry:
    def __init__(self, tenant: Tenant, offerings: Sequence[Offering]) -> None:
        self.tenant = tenant
        # Reversed, so that where names clash the earlier feature wins.
        self._tools = {each.name: each for each in reversed(offerings) if isinstance(each, Tool)}
        self._prompts = {each.name: each for each in reversed(offerings) if isinstance(each, Prompt)}
        self._resources = {each.uri: each for each in reversed(offerings) if isinstance(each, Resource)}
        self._encoded = {id(each): compact(orjson.dumps(each.listing)) for each in offerings}
        self._listings: dict[tuple[Section, frozenset[Scope]], tuple[bytes, ...]] = {}

    def tool(self, caller: Caller, name: str) -> Tool:
        if name not in self._tools:
            raise ProtocolError(INVALID_PARAMS, f"Unknown tool {name[:80]!r}. tools/list shows what you can call.")
        return _authorized(caller, self._tools[name])

    def prompt(self, caller: Caller, name: str) -> Prompt:
        if name not in self._prompts:
            raise not_found("prompt", name, "prompts/list shows what there is.")
        return _authorized(caller, self._prompts[name])

    def resource(self, caller: Caller, uri: str) -> tuple[Resource, Json]:
        """The resource that has this URI or template, and the values of its variables."""
        if uri in self._resources:
            resource = self._resources[uri]
            if not resource.is_template:
                return _authorized(caller, resource), {}
        for template, resource in self._templates:
            if (variables := template.match(uri)) is not None and "%00" not in uri and "\0" not in uri:
                return _authorized(caller, resource), variables
        raise not_found("resource", uri, "resources/list and resources/templates/list show what there is.")

    def template(self, caller: Caller, uri: str) -> Resource:
        return _authorized(caller, self._resources[uri]) if uri in self._resources else self.resource(caller, uri)[0]

    def templates(self, caller: Caller) -> "list[tuple[sdk.uri_template.UriTemplate, Resource]]":
        return [(template, resource) for template, resource in self._templates if _may_use(caller, resource)]

    def listing(self, caller: Caller, section: Section) -> list[orjson.Fragment]:
        return [orjson.Fragment(entry) for entry in self._entries(caller, section)]

    def fingerprint(self, caller: Caller, section: Section) -> int:
        return hash(self._entries(caller, section))

    def _entries(self, caller: Caller, section: Section) -> tuple[bytes, ...]:
        key = section, caller.scopes
        if key not in self._listings:
            self._listings[key] = tuple(self._encoded[id(each)] for each in self._section(caller, section))
        return self._listings[key]

    def _section(self, caller: Caller, section: Section) -> list[Offering]:
        offerings: Iterable[Offering]
        if section in {"tools", "prompts"}:
            offerings = (self._tools if section == "tools" else self._prompts).values()
        else:
            offerings = (each for each in self._resources.values() if each.is_template == (section != "resources"))
        return [each for each in offerings if _may_use(caller, each)][::-1]

    @cached_property
    def _templates(self) -> "list[tuple[sdk.uri_template.UriTemplate, Resource]]":
        return [
            (sdk.uri_template.UriTemplate.parse(each.uri), each)
            for each in reversed(self._resources.values())
            if each.is_template
        ]


class Registries:
    def __init__(self, features: Sequence[Feature], events: Events) -> None:
        self._features = features
        self._registries: dict[UUID, Registry] = {}
        events.watch(self._forget)

    async def of(self, tenant: Tenant) -> Registry:
        registry = self._registries.get(tenant.id)
        if registry is None or registry.tenant is not tenant:
            size = sum(map(len, tenant.packs)) + sum(len(each.catalog or "") for each in tenant.upstreams)
            registry = self._registries[tenant.id] = await offload_if(size > _LARGE_CHARS, self._build, tenant)
        return registry

    def _build(self, tenant: Tenant) -> Registry:
        # Calls that waited together for the worker find it made.
        if (registry := self._registries.get(tenant.id)) and registry.tenant is tenant:
            return registry
        return Registry(tenant, [offering for feature in self._features for offering in feature.offer(tenant)])

    def _forget(self, event: Event) -> None:
        if event.kind == "changed":
            self._registries.pop(event.tenant_id, None)


def _may_use(caller: Caller, offering: Offering) -> bool:
    return not missing_scope(offering.scope, caller.scopes)


def _authorized(caller: Caller, offering: T) -> T:
    if scope := missing_scope(offering.scope, caller.scopes):
        caller.require(scope)
    return offering
