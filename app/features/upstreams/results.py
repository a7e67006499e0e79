"""An upstream's result or error, made fit for our own client."""

import orjson
from mcp_types import INVALID_PARAMS, URL_ELICITATION_REQUIRED
from mcp_types.methods import validate_server_result
from mcp_types.version import LATEST_HANDSHAKE_VERSION

from app.core.call import Call
from app.core.codec import Json
from app.core.errors import RESOURCE_NOT_FOUND, Code, Failure, ProtocolError
from app.features.upstreams.link import Link

# These describe the hop from the upstream. Our own transport writes them afresh.
_HOP_FIELDS = ("resultType", "ttlMs", "cacheScope")
_HOP_META = "io.modelcontextprotocol/"
_LISTS = ("content", "contents", "messages")
_PIECE = 200
_RESERVED_CODES = range(-32768, -31999)


def resource_prefix(upstream: str) -> str:
    return f"upstream://{upstream}/"


def check_result(method: str, result: Json) -> None:
    """Raises ValueError. The copy holds no exact numbers, which the SDK's models cannot take."""
    # A validation cannot be interrupted, so a long list is checked a piece at a time.
    name = next((each for each in _LISTS if isinstance(result.get(each), list) and result[each]), None)
    pieces = ({name: result[name][at : at + _PIECE]} for at in range(0, len(result[name]), _PIECE)) if name else [{}]
    rest = orjson.loads(orjson.dumps({key: value for key, value in result.items() if key != name}))
    for piece in pieces:
        validate_server_result(method, LATEST_HANDSHAKE_VERSION, rest | orjson.loads(orjson.dumps(piece)))


def passed_on(call: Call, link: Link, result: Json) -> Json:
    result = {name: value for name, value in result.items() if name not in _HOP_FIELDS}
    structured = result.pop("structuredContent", None)
    try:
        check_result(call.method, result)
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


def error_passed_on(call: Call, link: Link, error: ProtocolError) -> ProtocolError | Failure:
    """Most reserved codes describe the hop, and a client would take them for the gateway's own."""
    message = f"{link.upstream.name}: {error.message}"
    if call.method == "resources/read" and error.code in {INVALID_PARAMS, RESOURCE_NOT_FOUND}:
        return Failure(Code.NOT_FOUND, message, "resources/list shows what there is.")
    if error.code == URL_ELICITATION_REQUIRED:
        return ProtocolError(error.code, message, error.data)
    if error.code == INVALID_PARAMS or error.code not in _RESERVED_CODES:
        return ProtocolError(error.code, message)
    return link.unavailable(f"failed with JSON-RPC error {error.code}: {error.message.rstrip('.')}")


def own_meta(meta: Json | None) -> Json:
    return {name: value for name, value in (meta or {}).items() if not name.startswith(_HOP_META)}
