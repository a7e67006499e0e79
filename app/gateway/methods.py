"""The MCP methods. Each finds what was asked for, checks the caller may use it, and returns the work."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from importlib.metadata import version

from mcp_types import INVALID_PARAMS
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS

from app.aio.budget import offload_if
from app.core import sdk
from app.core.call import Call
from app.core.change import Change
from app.core.codec import Json
from app.core.errors import Failure, ProtocolError
from app.core.feature import Resource
from app.core.parameters import check_arguments
from app.gateway.registry import Registry, Section

Work = Callable[[], Awaitable[Json | Change]]

SERVER_INFO = {"name": "gatepost", "title": "Gatepost", "version": version("gatepost")}
LISTEN = "subscriptions/listen"
PAGE = 1000
_FEW = 50
_MAX_COMPLETIONS = 100
_MAX_URI_CHARS = 2000
_ABOUT = {
    "capabilities": {
        "tools": {"listChanged": True},
        "prompts": {"listChanged": True},
        "resources": {"listChanged": True, "subscribe": True},
        "completions": {},
        "logging": {},
    },
    "instructions": "Your credential decides your tenant and databases. Look at describe_schema before you write SQL.",
}


def negotiate(requested: object) -> str:
    return str(requested) if requested in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION


def call_tool(call: Call, registry: Registry) -> Work:
    tool, arguments = registry.tool(call.caller, call.params["name"]), call.params.get("arguments") or {}
    if (
        tool.mirrors_headers
        and call.client.is_modern
        and call.headers is not None
        and (rejection := sdk.inbound.validate_mcp_param_headers(tool.listing["inputSchema"], arguments, call.headers))
    ):
        raise ProtocolError(rejection.code, rejection.message, status=400)
    return partial(tool.run, call, tool.check(arguments))


def read_resource(call: Call, registry: Registry) -> Work:
    resource, variables = registry.resource(call.caller, call.params["uri"])
    return partial(resource.read, call, variables)


def get_prompt(call: Call, registry: Registry) -> Work:
    prompt = registry.prompt(call.caller, call.params["name"])
    # An editor sends "" for a field that was left empty.
    given = {name: value for name, value in (call.params.get("arguments") or {}).items() if value != ""}
    return partial(prompt.render, call, check_arguments(prompt.parameters, given))


def complete(call: Call, registry: Registry) -> Work:
    ref, argument = call.params["ref"], call.params["argument"]
    is_prompt = ref["type"] == "ref/prompt"
    target = registry.prompt(call.caller, ref["name"]) if is_prompt else registry.template(call.caller, ref["uri"])

    async def work() -> Json:
        values = await target.complete(call, argument["name"], argument["value"]) if target.complete else []
        return {"completion": {"values": values[:_MAX_COMPLETIONS], "hasMore": len(values) > _MAX_COMPLETIONS}}

    return work


def _list(section: Section, call: Call, registry: Registry) -> Work:
    start, entries = _start(call), registry.listing(call.caller, section)
    return _ready(_page(section, entries[start : start + PAGE], start, len(entries)))


def _list_resources(call: Call, registry: Registry) -> Work:
    async def work() -> Json:
        start, entries = _start(call), list[object](registry.listing(call.caller, "resources"))
        total, entries = len(entries), entries[start : start + PAGE]
        for template, resource in registry.templates(call.caller):
            try:
                instances = await resource.instances(call) if resource.instances else ()
            except Failure as failure:
                # One database being down should not hide every other resource.
                await call.log("warning", f"{resource.uri} cannot be listed: {failure.message}")
                continue
            shown = instances[max(0, start - total) : max(0, start + PAGE - total)]
            entries += await offload_if(len(shown) > _FEW, _expanded, template, resource, shown)
            if (total := total + len(instances)) > start + PAGE:
                break
        return _page("resources", entries, start, total)

    return work


def _expanded(template: "sdk.uri_template.UriTemplate", resource: Resource, instances: Sequence[Json]) -> list[Json]:
    return [
        {"uri": template.expand(each), "name": " ".join(each.values()), "mimeType": resource.mime_type}
        for each in instances
    ]


def _start(call: Call) -> int:
    cursor = call.params.get("cursor") or "0"
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise ProtocolError(INVALID_PARAMS, "The cursor is not one that this server gave out. List again without it.")
    return int(cursor)


def _page(section: Section, entries: Sequence[object], start: int, total: int) -> Json:
    return {section: entries} | ({"nextCursor": str(start + PAGE)} if start + PAGE < total else {})


def _initialize(call: Call, _: Registry) -> Work:
    return _ready({"protocolVersion": negotiate(call.params["protocolVersion"]), "serverInfo": SERVER_INFO, **_ABOUT})


def _set_log_level(call: Call, _: Registry) -> Work:
    return _then_empty(partial(call.channel.set_log_level, call.params["level"]))


def _subscribe(call: Call, registry: Registry, *, subscribed: bool) -> Work:
    uri = call.params["uri"]
    if len(uri) > _MAX_URI_CHARS:
        raise ProtocolError(INVALID_PARAMS, f"A URI has at most {_MAX_URI_CHARS} characters.")
    if subscribed:
        registry.resource(call.caller, uri)
    return _then_empty(partial(call.channel.set_subscribed, uri, subscribed=subscribed))


def _ready(result: Json) -> Work:
    async def work() -> Json:
        return result

    return work


def _then_empty(action: Callable[[], Awaitable[None]]) -> Work:
    async def work() -> Json:
        await action()
        return {}

    return work


METERED = frozenset({"tools/call", "resources/list", "resources/read", "prompts/get", "completion/complete"})
METHODS: dict[str, Callable[[Call, Registry], Work]] = {
    "initialize": _initialize,
    "server/discover": lambda *_: _ready({"supportedVersions": MODERN_PROTOCOL_VERSIONS, **_ABOUT}),
    "ping": lambda *_: _ready({}),
    "logging/setLevel": _set_log_level,
    "tools/list": partial(_list, "tools"),
    "tools/call": call_tool,
    "prompts/list": partial(_list, "prompts"),
    "prompts/get": get_prompt,
    "resources/list": _list_resources,
    "resources/templates/list": partial(_list, "resourceTemplates"),
    "resources/read": read_resource,
    "resources/subscribe": partial(_subscribe, subscribed=True),
    "resources/unsubscribe": partial(_subscribe, subscribed=False),
    "completion/complete": complete,
}


def known_method(name: str) -> str:
    return name if name in METHODS or name in {LISTEN, "authenticate"} else "other"
