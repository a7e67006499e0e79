"""What one tenant holds open is bounded, and leaves room for the others."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager

import asyncpg
import httpx2
import pytest

from app.postgres.driver.pools import MAX_WAITING
from app.store.control import POOL_SIZE
from tests.support import gate
from tests.support.client import message
from tests.support.deployment import Deployment
from tests.support.gate import Gate
from tests.support.streams import Peer, tool_result
from tests.support.tools import eventually

CONNECTIONS, STREAMS = 8, 3


@pytest.fixture(scope="module")
def small(cluster, tmp_path_factory):
    with Deployment(cluster, tmp_path_factory.mktemp("small")) as deployment:
        deployment.serve(GATEPOST_MAX_CONNECTIONS=CONNECTIONS, GATEPOST_MAX_STREAMS=STREAMS)
        yield deployment


@asynccontextmanager
async def at_once(caller, bodies):
    """A task for each request, all of which have ended when the block does."""
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
    async with (
        httpx2.AsyncClient(headers=caller.headers, timeout=60, trust_env=False, limits=limits) as client,
        asyncio.TaskGroup() as group,
    ):
        yield [group.create_task(client.post(caller.url, json=body)) for body in bodies]


def slow_query():
    return message("tools/call", name="query", arguments={"statement": gate.STATEMENT})


async def test_a_tenant_that_fills_its_pool_and_queue_is_refused_and_its_neighbour_is_served(small):
    greedy, neighbour = small.tenant(gate.SCRIPT, connections=2), small.tenant("").caller()
    with Gate(greedy.database) as closed:
        async with at_once(greedy.caller(), [slow_query() for _ in range(2 + MAX_WAITING + 1)]) as calls:
            refusal = tool_result((await next(asyncio.as_completed(calls))).json())
            assert (refusal["error"], refusal["retry_after_seconds"]) == ("busy", 1)
            closed.wait_for(2)
            assert neighbour.rows("select 1") == [[1]]
            closed.open()
    assert [tool_result(call.result().json()).get("rows") for call in calls].count([[1]]) == 2 + MAX_WAITING


def test_a_tenant_allowed_more_than_the_process_has_leaves_some_for_others(small):
    greedy, neighbour = small.tenant(gate.SCRIPT, connections=50), small.tenant("").caller()
    caller = greedy.caller()
    with ThreadPoolExecutor(12) as threads, Gate(greedy.database) as closed:
        calls = [threads.submit(caller.rows, gate.STATEMENT) for _ in range(12)]
        closed.wait_for(CONNECTIONS * 3 // 4)
        assert neighbour.rows("select 1") == [[1]]
    assert [call.result() for call in calls] == [[[1]]] * 12


def test_more_active_tenants_than_connections_stay_within_the_total(small):
    tenants = [small.tenant("") for _ in range(CONNECTIONS + 3)]
    with ThreadPoolExecutor(16) as threads:
        results = threads.map(lambda caller: caller.rows("select 1"), [tenant.caller() for tenant in tenants] * 3)
    assert list(results) == [[[1]]] * 3 * len(tenants)
    names = [tenant.database.name for tenant in tenants]
    count = "select count(*) from pg_stat_activity where datname = any($1) and backend_type = 'client backend'"
    eventually(lambda: 0 < small.cluster.superuser.value(count, names) <= CONNECTIONS, 5)


def test_streams_are_bounded_for_each_tenant(small, era):
    peer, neighbour = Peer(small.tenant().caller(), era), Peer(small.tenant().caller(), era)

    def can_listen(peer):
        with peer.listen() as stream:
            return stream.is_open

    with ExitStack() as held:
        assert all(held.enter_context(peer.listen()).is_open for _ in range(STREAMS))
        with peer.listen() as refused:
            assert next(refused)["error"]["data"].items() >= {"error": "busy", "retry_after_seconds": 5}.items()
        assert can_listen(neighbour)
        peer.caller.call("whoami")
    eventually(lambda: can_listen(peer))


async def test_a_tenants_session_changes_cannot_take_the_connections_that_auditing_needs(small):
    greedy, neighbour = small.tenant().caller(), small.tenant().caller()
    changes = [message("logging/setLevel", level="debug") for _ in range(3 * POOL_SIZE)]
    holder = await asyncpg.connect(small.database.url)
    await holder.execute("begin; lock table session")
    async with at_once(greedy, changes) as calls:
        blocked = "select count(*) from pg_locks where relation = 'session'::regclass and not granted"
        await asyncio.to_thread(eventually, lambda: small.database.value(blocked))
        await asyncio.to_thread(neighbour.call, "whoami")
        assert small.database.value(blocked) == 1
        await holder.close()
    assert [call.result().json()["result"] for call in calls] == [{}] * len(changes)
