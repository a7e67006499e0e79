"""Whatever an upstream puts in a result or a list, it is passed on or refused, and nothing crashes."""

import copy
from contextlib import suppress
from types import SimpleNamespace
from uuid import uuid4

import orjson
import pytest

from app.core.codec import dumps
from app.core.errors import Failure
from app.core.model import Upstream
from app.features.upstreams import catalog
from app.features.upstreams.feature import UpstreamFeature
from app.features.upstreams.link import Link
from app.features.upstreams.results import passed_on
from app.gateway.registry import Registry

GONE = object()
ODD = (GONE, None, True, 1, "", "{a", "{a,a}{+b}{+c}", "\0", [], [None], {}, {"a": None}, orjson.Fragment("1" * 30))
TEXT = {"uri": "a://b", "text": "t"}
BLOCKS = [{"type": "resource", "resource": TEXT}, {"type": "resource_link", "uri": "a://b", "name": "n", "size": 1}]
RESULTS = {
    "tools/call": {"content": BLOCKS, "isError": False, "structuredContent": {}, "_meta": {"a": 1}},
    "prompts/get": {"messages": [{"role": "user", "content": BLOCKS[0]}]},
    "resources/read": {"contents": [TEXT]},
    "completion/complete": {"completion": {"values": ["a"]}},
}
SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "A"}}}
ENTRIES = {
    "tools": {
        "name": "t",
        "inputSchema": SCHEMA,
        "outputSchema": {"type": "object"},
        "execution": {"taskSupport": "optional"},
    },
    "prompts": {"name": "p", "description": "d", "arguments": [{"name": "a", "required": True}]},
    "resources": {"name": "r", "uri": "a://b", "mimeType": "a/b"},
    "resourceTemplates": {"name": "r", "uriTemplate": "a://{b}"},
}


def damaged(value):
    """Copies in which one part, at any depth, is missing or odd."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for part in (*ODD, *damaged(value[key])):
            changed = copy.deepcopy(value)
            changed[key] = part
            if part is GONE:
                del changed[key]
            yield changed


@pytest.mark.parametrize("method", RESULTS)
def test_a_damaged_result(method):
    link = Link(uuid4(), "t", Upstream("up", "http://127.0.0.1"), None)
    call, passed = SimpleNamespace(method=method, client=SimpleNamespace(is_modern=True)), []
    for result in damaged(RESULTS[method]):
        with suppress(Failure):
            passed.append(dumps(passed_on(call, link, result)))
    assert 0 < len(passed) < len(list(damaged(RESULTS[method])))


def test_damaged_lists_still_make_a_menu():
    found = {"left_out": [], "has_resources": True}
    for section, entry in ENTRIES.items():
        catalog._add(found, section, [*damaged(entry), entry], "up")
    tenant = SimpleNamespace(upstreams=[Upstream("up", "", catalog=dumps(found))])
    menu = Registry(tenant, UpstreamFeature(None).offer(tenant))
    caller = SimpleNamespace(scopes=frozenset({"upstreams"}))
    assert all(menu.listing(caller, section) for section in ENTRIES)
    assert menu.resource(caller, "upstream://up/other://é ?#")[0].name == "up"
