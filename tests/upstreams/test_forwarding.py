import asyncio
import json
import secrets
import sys

import jwt
import pytest
from mcp import types

from app.core.model import Scope
from app.crypto import signing
from app.store import upstreams
from tests.support.client import http
from tests.support.tools import ROOT, eventually, free_port, run
from tests.support.upstreams import attach, listening


def upstream_on(port):
    return listening(port, [sys.executable, "-m", "tests.upstreams.server", port], cwd=ROOT)


@pytest.fixture(scope="module")
def base_url():
    with upstream_on(port := free_port()):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(params=["/mcp", "/legacy"])
def url(request, base_url):
    return base_url + request.param


def count(caller, key):
    return int(caller.call("up_count", key=key))


def test_the_upstream_gets_an_assertion_and_never_the_callers_token(deployment, gateway, tenant, url):
    deployment.cli("upstream", "add", tenant.name, "up", "--url", url, "--header", "-", stdin="X-Key: hush-hush\n")
    first, second = (tenant.caller(actor, "writer") for actor in ("first", "second"))
    seen = first.call("up_headers")
    assert seen["x-key"] == "hush-hush"
    assert first.token not in str(seen)
    assert (seen["mcp-protocol-version"] > "2026") == url.endswith("/mcp")
    if url.endswith("/legacy"):
        assert seen["mcp-session-id"] == first.call("up_headers")["mcp-session-id"]
        assert seen["mcp-session-id"] != second.call("up_headers")["mcp-session-id"]

    keys, assertion = http.get(f"{gateway.url}/.well-known/jwks.json").json(), seen["gatepost-assertion"]
    key = jwt.PyJWKSet.from_dict(keys)[jwt.get_unverified_header(assertion)["kid"]]
    claims = jwt.decode(assertion, key, ["EdDSA"], audience=f"upstream:{tenant.name}/up")
    assert (claims["tenant"], claims["sub"], claims["exp"] - claims["iat"]) == (tenant.name, "first", 60)
    for purpose, audience in (("assertion", f"upstream:{tenant.name}/other"), ("receipt", claims["aud"])):
        with pytest.raises(signing.NotGenuine):
            signing.verify(assertion, keys, purpose, audience)
    assert "hush" not in str(deployment.database.fetch("select u::text from upstream u"))
    assert ("up_headers", "ok") in tenant.audit()


def test_who_may_use_what(deployment, tenant, base_url):
    attach(tenant, f"{base_url}/mcp", allowed_tools=frozenset({"count"}))
    attach(tenant, f"{base_url}/mcp", "open", allowed_tools=frozenset({"count"}), least_role="reader")
    attach(tenant, f"{base_url}/mcp", "top", allowed_tools=frozenset({"count"}), least_role="admin")

    def offered(caller):
        return [name for name in caller.tools() if name.endswith("_count")]

    assert offered(tenant.caller("r")) == ["open_count"]
    assert offered(tenant.caller("w", "writer")) == ["up_count", "open_count"]
    assert offered(tenant.caller("a", "admin")) == ["up_count", "open_count", "top_count"]
    assert offered(tenant.caller("a", "admin", scopes=[Scope.DB_READ])) == []
    assert offered(deployment.tenant().caller("a", "admin")) == []
    assert tenant.caller("r").fail("up_count", key="")["error"] == "forbidden"
    assert "Unknown tool" in tenant.caller("a").rpc("tools/call", name="up_headers")["error"]["message"]


async def test_questions_and_progress_cross_between_eras(tenant, url, era):
    attach(tenant, url)
    caller, key, names, reports = tenant.caller("w", "writer"), secrets.token_hex(4), iter("AB"), []

    async def elicit(_context, _params):
        return types.ElicitResult(action="accept", content={"name": next(names)})

    async def hear(*report):
        reports.append(report)

    async with caller.official(era, elicitation_callback=elicit) as client:
        result = await client.call_tool("up_greet", {"key": key}, progress_callback=hear)
    assert (result.content[0].text, reports, count(caller, key)) == ("A and B", [(1, None, None)], 1)


def test_a_parked_call_is_answered_through_another_replica(tenant, base_url, replica):
    attach(tenant, f"{base_url}/legacy")
    caller, carried = tenant.caller("w", "writer"), {}
    meta = {types.PROTOCOL_VERSION_META_KEY: "2026-07-28", types.CLIENT_CAPABILITIES_META_KEY: {"elicitation": {}}}
    routing = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "up_greet"}
    for each, name in ((caller, "A"), (caller.via(replica), "B"), (caller.via(replica), None)):
        params = {"name": "up_greet", "arguments": {"key": "parked"}, "_meta": meta, **carried}
        result = each.post({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, routing).json()[
            "result"
        ]
        if name:
            answers = {key: {"action": "accept", "content": {"name": name}} for key in result["inputRequests"]}
            carried = {"requestState": result["requestState"], "inputResponses": answers}
    assert (result["content"][0]["text"], count(caller, "parked")) == ("A and B", 1)


async def test_a_cancellation_reaches_the_upstream(tenant, url, era):
    attach(tenant, url)
    caller, key, has_started = tenant.caller("w", "writer"), secrets.token_hex(4), asyncio.Event()

    async def hear(*_):
        has_started.set()

    async with caller.official(era) as client:
        call = asyncio.create_task(client.call_tool("up_wait", {"key": key}, progress_callback=hear))
        await has_started.wait()
        call.cancel()
        await asyncio.to_thread(eventually, lambda: count(caller, f"ended {key}") == 1)


def test_a_slow_or_oversized_answer_fails_once(tenant, url):
    attach(tenant, url, max_bytes=100_000, timeout=1.5)
    caller, key = tenant.caller("w", "writer"), secrets.token_hex(4)
    assert caller.fail("up_large", size=200_000)["error"] == "too_large"
    assert caller.rpc("tools/call", name="up_large", arguments={"size": 3})["result"]["content"][0]["data"] == "AAAA"
    assert caller.fail("up_wait", key=key)["error"] == "upstream_unavailable"
    eventually(lambda: count(caller, f"ended {key}") == count(caller, f"started {key}") == 1)


def test_an_upstream_can_die_come_back_and_change(deployment, tenant):
    port, caller = free_port(), tenant.caller("w", "writer")
    assert "cannot be reached" in attach(tenant, f"http://127.0.0.1:{port}/legacy")[0]

    def has_refreshed_to(name):
        run(upstreams.make_due(deployment.control, tenant.id, "up"))
        return name in caller.tools()

    with upstream_on(port):
        eventually(lambda: has_refreshed_to("up_grow"))
        caller.call("up_grow", name="fresh")
        eventually(lambda: has_refreshed_to("up_fresh"))
    assert caller.fail("up_fresh")["error"] == "upstream_unavailable"
    assert "up_grow" in caller.tools()
    with upstream_on(port):
        assert count(caller, "in a new session") == 0
    assert json.loads(deployment.cli("upstream", "list", tenant.name, "--json").stdout)["name"] == "up"
