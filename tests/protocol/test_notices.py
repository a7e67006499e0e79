"""Change notices, subscriptions, and the lists that they are about."""

from datetime import timedelta

import pytest

from app.core.model import Database
from app.store import members, tokens
from tests.support.streams import Peer
from tests.support.tools import run

WATCHED, OTHER = "test://watched-resource", "test://static-text"


def next_update(stream):
    return next(each["params"]["uri"] for each in stream if each["method"] == "notifications/resources/updated")


def test_adding_a_database_announces_its_resources(pair, proxy, era):
    tenant = pair.tenant()
    with Peer(tenant.caller(), era).listen(via=proxy) as stream:
        tenant.add_database(Database("main", pair.cluster.database().url), provision=True)
        assert "notifications/resources/list_changed" in (each["method"] for each in stream)


def test_a_change_is_announced_to_its_own_tenant_only(pair, era):
    ours, theirs = pair.tenant().caller(), pair.tenant().caller()
    with Peer(ours, era).listen(WATCHED, OTHER, via=pair.gateways[1]) as stream:
        theirs.call("test_trigger_tool_change")
        theirs.call("touch", uri=OTHER)
        ours.call("touch", uri=WATCHED)
        assert next(stream)["params"]["uri"] == WATCHED
        ours.call("test_trigger_tool_change")
        assert next(stream)["method"] == "notifications/tools/list_changed"


def test_only_subscribed_resources_are_announced(pair, era):
    caller = pair.tenant().caller()
    with Peer(caller, era).listen(WATCHED, via=pair.gateways[1]) as stream:
        caller.call("touch", uri=OTHER)
        caller.call("touch", uri=WATCHED)
        assert next_update(stream) == WATCHED


def test_a_subscription_made_on_one_process_applies_at_once_to_a_stream_on_another(pair):
    tenant = pair.tenant()
    peer = Peer(tenant.caller())
    with peer.listen(OTHER, via=pair.gateways[1]) as stream:
        peer.post(peer.request("resources/unsubscribe", uri=OTHER))
        peer.caller.call("touch", uri=OTHER)
        # One transaction, so that the update arrives before the stream can have read its subscriptions again.
        pair.database.execute(
            f"""update session set subscriptions = '{{{WATCHED}}}' where tenant_id = '{tenant.id}';
                select pg_notify('gatepost', tenant_id || ' session ' || id)
                from session where tenant_id = '{tenant.id}';
                select pg_notify('gatepost', '{tenant.id} updated {WATCHED}')"""
        )
        assert next_update(stream) == WATCHED


def test_a_resource_that_is_not_offered_cannot_be_subscribed_to(pair):
    peer = Peer(pair.tenant().caller())
    assert peer.post(peer.request("resources/subscribe", uri="pg://schema")).json()["error"]["code"] == -32002


ENDINGS = {
    "revoked": lambda tenant, caller: run(tokens.revoke(tenant.control, caller.token)),
    "suspended": lambda tenant, _: tenant.set(suspended=True),
    "unknown": lambda tenant, _: run(members.remove(tenant.control, tenant.id, "agent@example.com")),
    "expired": lambda *_: None,
}


@pytest.mark.parametrize("reason", ENDINGS)
def test_a_stream_ends_with_its_credential(pair, era, reason):
    tenant = pair.tenant()
    caller = tenant.caller(life=timedelta(seconds=3 if reason == "expired" else 600))
    peer = Peer(caller, era)
    with peer.listen(via=pair.gateways[1]) as stream:
        assert stream.is_open
        ENDINGS[reason](tenant, caller)
        assert [each["error"]["data"]["reason"] for each in stream] == ([reason] if peer.is_modern else [])


async def test_a_long_list_comes_in_pages_from_any_process(pair, proxy, era):
    tenant = pair.tenant("\n".join(f"create table t{n} ();" for n in range(1100)))
    async with tenant.caller().via(proxy).official(era) as client:
        first = await client.list_resources()
        second = await client.list_resources(cursor=first.next_cursor)
        reference = {"type": "ref/resource", "uri": "pg://table/{name}"}
        completed = await client.complete(reference, {"name": "name", "value": "t1099"})
    assert (len(first.resources), second.next_cursor) == (1000, None)
    tables = sorted(each.uri for each in first.resources + second.resources if each.uri.startswith("pg://table/"))
    assert tables == sorted(f"pg://table/t{n}" for n in range(1100))
    assert completed.completion.values == ["t1099"]


def test_a_session_has_a_bounded_number_of_subscriptions(pair):
    tenant = pair.tenant()
    peer = Peer(tenant.caller())

    def subscribe(uri):
        return peer.post(peer.request("resources/subscribe", uri=uri)).json()

    subscribe(WATCHED)
    pair.database.execute(
        f"""update session set subscriptions = subscriptions || array(select generate_series(2, 200)::text)
            where tenant_id = '{tenant.id}'"""
    )
    assert subscribe(OTHER)["error"]["data"]["error"] == "too_large"
    assert subscribe(WATCHED)["result"] == {}
