"""JSON-RPC messages, and telling the two protocol eras apart."""

from collections.abc import Mapping
from typing import Any

from mcp_types import INVALID_REQUEST, PARSE_ERROR, PROTOCOL_VERSION_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from app.aio.budget import Claim, loads_claimed
from app.core import sdk
from app.core.call import Client, answerable
from app.core.codec import Json, loads
from app.core.errors import ProtocolError
from app.gateway.methods import negotiate

MAX_MESSAGE_BYTES = 1024 * 1024
OLDEST_VERSION = "2025-03-26"
"""What the specification says to assume of a client that names no version."""
REQUEST_CANCELLED = -32800
_MAX_ID_CHARS = 200
_BOM = b"\xef\xbb\xbf"


def too_large() -> ProtocolError:
    return ProtocolError(INVALID_REQUEST, "The message is larger than 1 MiB. Send less in one call.", status=413)


def decode(data: bytes) -> Any:
    try:
        return loads(data.removeprefix(_BOM))
    except ValueError as error:
        raise _not_json(error) from None


async def decode_claimed(data: bytes, claim: Claim) -> Any:
    try:
        return await loads_claimed(data.removeprefix(_BOM), claim)
    except ValueError as error:
        raise _not_json(error) from None


def _not_json(error: ValueError) -> ProtocolError:
    return ProtocolError(PARSE_ERROR, f"The message is not valid JSON: {error}.", status=400)


def check(message: Any) -> Json:
    """A request, a notification or a response. Afterwards, the first two have `params` and the last has none."""
    if type(message) is not dict or message.get("jsonrpc") != "2.0":
        raise _invalid('it must be an object with "jsonrpc": "2.0"')
    if "id" in message and id_of(message) is None:
        raise _invalid("its id must be an integer or a short string")
    if "method" not in message:
        if "id" not in message or ("result" in message) == ("error" in message):
            raise _invalid("it has no method")
        message.pop("params", None)
        return message
    if message.get("params") is None:
        message["params"] = {}
    if type(message["method"]) is not str or type(message["params"]) is not dict:
        raise _invalid("its method must be a string, and its params an object")
    return message


def id_of(message: Any) -> str | int | None:
    value = message.get("id") if type(message) is dict else None
    return value if type(value) is int or (type(value) is str and len(value) <= _MAX_ID_CHARS) else None


def is_modern(message: Json, version_header: str | None = None) -> bool:
    meta = message.get("params", {}).get("_meta")
    if type(meta) is dict and PROTOCOL_VERSION_META_KEY in meta:
        return True
    return version_header is not None and version_header not in HANDSHAKE_PROTOCOL_VERSIONS


def modern_client(message: Json, headers: Mapping[str, str] | None = None) -> Client:
    route = sdk.inbound.classify_inbound_request(message, headers=headers)
    if isinstance(route, sdk.inbound.InboundLadderRejection):
        raise ProtocolError(route.code, route.message, route.data, status=400)
    # The pipeline validates the envelope, but the transport sees the client before that.
    capabilities = route.client_capabilities if type(route.client_capabilities) is dict else {}
    return Client(route.protocol_version, _name(route.client_info), capabilities, is_modern=True)


def handshake_client(params: Json) -> Client:
    """From `initialize`, keeping only what the gateway acts on: this has to fit in a session id."""
    capabilities = answerable(params.get("capabilities"))
    return Client(negotiate(params.get("protocolVersion")), _name(params.get("clientInfo")), capabilities)


def request(method: str, params: Json, request_id: str | None = None) -> Json:
    """Without an id, a notification."""
    return {
        "jsonrpc": "2.0",
        **({"id": request_id} if request_id else {}),
        "method": method,
        "params": params,
    }


def success(request_id: object, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: object, error: ProtocolError) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": error.to_json()}


def result_of(response: Any) -> Json | None:
    result = response.get("result") if type(response) is dict else None
    return result if type(result) is dict else None


def _name(info: Any) -> str | None:
    return f"{info.get('name')}/{info.get('version')}"[:80] if type(info) is dict else None


def _invalid(reason: str) -> ProtocolError:
    return ProtocolError(INVALID_REQUEST, f"The message is not valid JSON-RPC: {reason}.", status=400)
