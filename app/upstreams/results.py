"""An upstream's result, made fit for our own client."""

from mcp_types.methods import validate_server_result
from mcp_types.version import LATEST_HANDSHAKE_VERSION

from app.core.call import Call
from app.core.codec import Json
from app.upstreams.link import Link

# These describe the hop from the upstream. Our own transport writes them afresh.
_HOP_FIELDS = ("resultType", "ttlMs", "cacheScope")
_HOP_META = "io.modelcontextprotocol/"


def resource_prefix(upstream: str) -> str:
    return f"upstream://{upstream}/"


def passed_on(call: Call, link: Link, result: Json) -> Json:
    result = {name: value for name, value in result.items() if name not in _HOP_FIELDS}
    structured = result.pop("structuredContent", None)
    try:
        validate_server_result(call.method, LATEST_HANDSHAKE_VERSION, result)
    except ValueError:
        raise link.unavailable("gave a result that does not follow the specification") from None
    if isinstance(structured, dict) or (call.client.is_modern and structured is not None):
        result["structuredContent"] = structured
    if meta := own_meta(result.pop("_meta", None)):
        result["_meta"] = meta

    prefix = resource_prefix(link.upstream.name)
    match call.method:
        case "tools/call":
            blocks = result["content"]
        case "prompts/get":
            blocks = [message["content"] for message in result["messages"]]
        case "resources/read":
            blocks = [{"type": "resource", "resource": each} for each in result["contents"]]
        case _:
            blocks = []
    for block in blocks:
        if block["type"] == "resource":
            block["resource"]["uri"] = prefix + block["resource"]["uri"]
        elif block["type"] == "resource_link":
            block["uri"] = prefix + block["uri"]
    return result


def own_meta(meta: Json | None) -> Json:
    return {name: value for name, value in (meta or {}).items() if not name.startswith(_HOP_META)}
