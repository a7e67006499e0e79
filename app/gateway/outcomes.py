"""How a result or a failure is written, for the client and for the audit log."""

import time
from datetime import UTC, datetime
from http import HTTPStatus

from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, SERVER_INFO_META_KEY
from mcp_types.methods import CACHEABLE_METHODS

from app.core.audit import AuditRecord, label, stored_arguments
from app.core.call import Call
from app.core.codec import Json
from app.core.errors import REFUSED, RESOURCE_NOT_FOUND, Code, Failure, InsufficientScope, ProtocolError
from app.core.feature import json_result
from app.gateway.methods import SERVER_INFO, known_method

_STAMP = {SERVER_INFO_META_KEY: SERVER_INFO}
_NEVER_CACHE = {"ttlMs": 0, "cacheScope": "private"}


def for_era(call: Call, result: Json) -> Json:
    if not call.client.is_modern:
        return result
    stamped = {"resultType": "complete", **result, "_meta": result.get("_meta", {}) | _STAMP}
    is_cacheable = call.method in CACHEABLE_METHODS and stamped["resultType"] == "complete"
    return stamped | _NEVER_CACHE if is_cacheable else stamped


def from_failure(call: Call, failure: Failure) -> Json | ProtocolError:
    """A failed tool is a result, so that the model reads it. Anything else is a JSON-RPC error."""
    if (scope := failure.details.get("scope")) in call.caller.could_gain:
        return InsufficientScope(failure, call.caller.scopes | {scope})
    if call.method == "tools/call":
        return json_result(failure.to_json()) | {"isError": True}
    code = INVALID_PARAMS if failure.code in {Code.NOT_FOUND, Code.INVALID_ARGUMENTS} else REFUSED
    data = failure.to_json()
    if failure.code is Code.NOT_FOUND and "uri" in call.params:
        code = INVALID_PARAMS if call.client.is_modern else RESOURCE_NOT_FOUND
        data["uri"] = call.params["uri"]
    return ProtocolError(code, str(failure), data)


def internal_error(call: Call) -> ProtocolError:
    return ProtocolError(INTERNAL_ERROR, f"Internal error. An operator can find request {call.request_id} in the log.")


def outcome_of(error: ProtocolError) -> str:
    if error.code == METHOD_NOT_FOUND or error.status == HTTPStatus.NOT_FOUND:
        return Code.NOT_FOUND
    return Code.TOO_LARGE if error.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE else Code.INVALID_ARGUMENTS


def audit_record(call: Call, outcome: str) -> AuditRecord:
    params = call.params
    arguments = params.get("arguments") or params.get("argument")
    return _record(call, outcome, label(call.method) or "", stored_arguments(arguments, whole=bool(call.database)))


def counted_record(call: Call, outcome: str) -> AuditRecord:
    """For a summary. A client chooses the method's name, and must not be able to open new ones with it."""
    return _record(call, outcome, known_method(call.method), None)


def _record(call: Call, outcome: str, method: str, arguments: str | None) -> AuditRecord:
    return AuditRecord(
        datetime.fromtimestamp(call.started, UTC),
        call.request_id,
        method,
        outcome,
        *call.caller.owner,
        client=label(call.client.name),
        address=call.address,
        tool=label(call.params.get("name") or call.params.get("uri")),
        database=call.database,
        arguments=arguments,
        rows=call.rows,
        duration_ms=round((time.time() - call.started) * 1000, 3),
    )
