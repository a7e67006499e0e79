"""Hypothesis strategies that several tests share."""

from hypothesis import strategies as st

_scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
json_values = st.recursive(
    _scalars, lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(), values, max_size=3), max_leaves=6
)


def _mostly(usual):
    return st.integers(0, 5).flatmap(lambda roll: json_values if roll == 5 else usual)


def _choice(*values):
    return _mostly(st.sampled_from(values))


def _object(required=None, **optional):
    return _mostly(st.fixed_dictionaries(required or {}, optional=optional))


_version = _choice("2026-07-28", "2025-11-25")
_info = _object(name=json_values, version=json_values)
_capabilities = _object(elicitation=_object(form=json_values), sampling=json_values)
_envelope = {
    "io.modelcontextprotocol/protocolVersion": _version,
    "io.modelcontextprotocol/clientCapabilities": _capabilities,
}
_params = _object(
    {"name": _choice("query", "whoami", "describe_schema")},
    arguments=_object(statement=_choice("select $1::text"), params=json_values, tables=json_values, cursor=json_values),
    _meta=_object(_envelope, progressToken=json_values, **{"io.modelcontextprotocol/clientInfo": _info}),
    protocolVersion=_version,
    capabilities=_capabilities,
    clientInfo=_info,
    uri=_choice("pg://schema", "pg://table/x"),
    cursor=json_values,
    requestId=json_values,
    requestState=json_values,
)
_method = _choice("tools/call", "initialize", "tools/list", "resources/read", "prompts/get", "notifications/cancelled")

# JSON-RPC with a few parts wrong, which gets further into the gateway than random JSON does.
messages = _object(
    {"jsonrpc": st.just("2.0"), "id": _choice(1, "a"), "method": _method, "params": _params}
) | st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0")},
    optional={"id": _choice(1), "method": _method, "params": _params, "result": json_values, "error": json_values},
)
