"""What a tenant's upstreams offer, from their stored catalogs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map

from app.core.call import Call
from app.core.codec import Json, loads
from app.core.feature import Access, Offering, Prompt, Resource, Tool, all_of, any_of
from app.core.model import Role, Scope, Tenant, Upstream
from app.core.parameters import Parameter
from app.features.upstreams.remotes import Remotes
from app.features.upstreams.results import resource_prefix

# A reader has no upstreams scope. One that is opened to readers counts among the team's own tools.
_ACCESS: dict[Role, Access] = {
    "reader": any_of(Scope.UPSTREAMS, Scope.PACKS),
    "writer": Scope.UPSTREAMS,
    "admin": all_of(Scope.UPSTREAMS, Scope.ADMIN),
}


@dataclass(frozen=True)
class _RemoteTool(Tool):
    entry: Json

    @cached_property
    def listing(self) -> Json:
        return self.entry | {"name": self.name}

    def check(self, arguments: Json) -> Json:
        """The schema is the upstream's, and so is the check."""
        return arguments


class UpstreamFeature:
    def __init__(self, remotes: Remotes) -> None:
        self._remotes = remotes

    def offer(self, tenant: Tenant) -> Sequence[Offering]:
        return [each for upstream in tenant.upstreams for each in _Proxy(self._remotes, upstream).offerings()]


class _Proxy:
    def __init__(self, remotes: Remotes, upstream: Upstream) -> None:
        self._remotes = remotes
        self._upstream = upstream
        self._catalog = loads(upstream.catalog.encode()) if upstream.catalog else None
        self._prefix = resource_prefix(upstream.name)

    def offerings(self) -> Iterator[Offering]:
        if not (catalog := self._catalog):
            return
        name, access = self._upstream.name, _ACCESS[self._upstream.least_role]
        for tool in catalog["tools"]:
            yield _RemoteTool(f"{name}_{tool['name']}", "", (), partial(self._call, tool), access, {}, tool)
        for prompt in catalog["prompts"]:
            parameters = [
                Parameter(each["name"], "string", each.get("description") or "", bool(each.get("required")))
                for each in prompt.get("arguments") or ()
            ]
            yield Prompt(
                name=f"{name}_{prompt['name']}",
                description=prompt.get("description") or "",
                parameters=parameters,
                render=partial(self._get, prompt["name"]),
                scope=access,
                complete=partial(self._complete, {"type": "ref/prompt", "name": prompt["name"]}),
            )
        for section, field in (("resources", "uri"), ("resourceTemplates", "uriTemplate")):
            for each in catalog[section]:
                yield Resource(
                    uri=self._prefix + each[field],
                    name=f"{name}_{each['name']}",
                    description=each.get("description") or "",
                    read=self._read,
                    scope=access,
                    mime_type=each.get("mimeType") or "text/plain",
                    complete=partial(self._complete, {"type": "ref/resource", "uri": each[field]}),
                )
        if catalog["has_resources"]:
            description = f"Any resource of {name}, such as one that a tool links to."
            # Without a query variable, the SDK's templates match no URI that has a query or a fragment.
            yield Resource(self._prefix + "{+uri}{?query}", name, description, self._read, access)

    async def _call(self, tool: Json, call: Call, arguments: Json) -> Json:
        headers = mcp_param_headers(x_mcp_header_map(tool["inputSchema"]), arguments)
        return await self._forward(call, {"name": tool["name"], "arguments": arguments}, headers)

    async def _get(self, name: str, call: Call, arguments: Json) -> Json:
        given = {key: value for key, value in arguments.items() if value is not None}
        return await self._forward(call, {"name": name, "arguments": given}, {})

    async def _read(self, call: Call, _: Json) -> Json:
        return await self._forward(call, {"uri": call.params["uri"].removeprefix(self._prefix)}, {})

    async def _complete(self, ref: Json, call: Call, _argument: str, _typed: str) -> Sequence[str]:
        if not (self._catalog and self._catalog["completes"]):
            return []
        asked = {name: call.params[name] for name in ("argument", "context") if name in call.params}
        return list((await self._forward(call, asked | {"ref": ref}, {}))["completion"]["values"])

    async def _forward(self, call: Call, params: Json, headers: dict[str, str]) -> Json:
        assert self._catalog
        return await self._remotes.forward(call, self._upstream, self._catalog["version"], params, headers)
