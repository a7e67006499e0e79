"""Messages that the transport turns away still leave one audit record each."""

import pytest

from tests.support.client import message
from tests.support.streams import MODERN

CALL = message("tools/call", name="whoami")
UNREADABLE = ("POST", None, "invalid_arguments")
REFUSALS = {
    "not JSON": ("{", {}, 400, [UNREADABLE]),
    "wrong types": (CALL | {"method": 5, "params": [1]}, {}, 400, [UNREADABLE]),
    "too large": (" " * (2**20 + 1), {}, 413, [("POST", None, "too_large")]),
    "unknown session": (CALL, {"mcp-session-id": "a.b"}, 404, [("tools/call", "whoami", "not_found")]),
    "no envelope": (CALL, {"mcp-protocol-version": MODERN}, 400, [("tools/call", "whoami", "invalid_arguments")]),
    "unknown tool": (message("tools/call", name="x"), {}, 200, [("tools/call", "x", "invalid_arguments")]),
    "in a batch": (
        [1, CALL, message("x")],
        {},
        200,
        [UNREADABLE, ("tools/call", "whoami", "ok"), ("x", None, "not_found")],
    ),
}


@pytest.mark.parametrize(("body", "headers", "status", "records"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_is_audited_once(pair, body, headers, status, records):
    tenant = pair.tenant()
    assert tenant.caller().post(body, headers).status_code == status
    assert tenant.audit("method, tool, outcome") == records
