import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import asyncpg
import httpx2
import pytest

from app.core.model import Scope
from app.store import control
from tests.support.client import message
from tests.support.tools import eventually, run

WHOAMI = message("tools/call", name="whoami")


@pytest.fixture
def tenant(deployment):
    return deployment.tenant("create table secret as select 'in a row' as body")


def test_a_record_says_who_ran_what_and_holds_no_rows(deployment, tenant):
    arguments = {"statement": "select body from secret where $1", "params": [True]}
    body = message("tools/call", name="query", arguments=arguments)
    response = tenant.caller("ann").post(body, {"user-agent": "editor/3"})
    [record] = deployment.listing("audit", "--tenant", tenant.name)
    expected = {
        "tenant": tenant.name,
        "actor": "ann",
        "client": "editor/3",
        "address": "127.0.0.1",
        "method": "tools/call",
        "tool": "query",
        "database": "main",
        "arguments": arguments,
        "outcome": "ok",
        "rows": 1,
        "request_id": response.headers["x-request-id"],
    }
    assert record.items() >= expected.items()
    assert record["credential"].startswith("tok_")
    assert "in a row" in response.text
    assert "in a row" not in str(record)


def test_refused_calls_are_recorded(tenant):
    caller = tenant.caller()
    caller.fail("query", statement="delete from secret")
    caller.fail("query", statement="select nothing")
    caller.fail("query", tenant="other")
    caller.rpc("tools/call", name="missing")
    caller.rpc("nonsense")
    tenant.caller(scopes=[Scope.TASKS]).fail("query", statement="select 1")
    assert tenant.audit() == [
        ("query", "read_only"),
        ("query", "sql_error"),
        ("query", "invalid_arguments"),
        ("missing", "invalid_arguments"),
        (None, "not_found"),
        ("query", "forbidden"),
    ]


def test_no_content_fails_a_batch(deployment):
    tenant, bystander = deployment.tenant(), deployment.tenant()
    odd, ordinary = tenant.caller(), bystander.caller()
    texts = ["\0", "\\u0000", "\uffff😀", '"' * 100_000]
    bodies = [
        body
        for text in texts
        for body in (
            message(text),
            message("tools/call", name=text, arguments={text: text}),
            message("tools/call", name="query", arguments={"statement": "select 1", "database": text}),
            message("resources/read", uri=text),
            message("initialize", protocolVersion="x", capabilities={}, clientInfo={"name": text, "version": text}),
        )
    ]
    sends = [send for body in bodies for send in ((odd, body), (ordinary, WHOAMI))]
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda send: send[0].post(send[1]).status_code, sends)) == {200}
    assert len(tenant.audit()) == len(bystander.audit()) == len(bodies)


def test_a_statement_that_ran_is_kept_whole_and_only_secrets_are_redacted(gateway, tenant):
    caller = tenant.caller()
    long = {"statement": f"select 'start', '{'x' * 50_000}', $1 as gps_tracking_vehicle_positions_by_day_and_region"}
    caller.call("query", **long, params=["y" * 20_000])
    caller.fail("query", **long, unknown=1)
    caller.fail("query", statement=f"select {caller.token}()", lease="twelve months")
    ran, refused, secretive = (json.loads(text) for (text,) in tenant.audit("arguments"))
    assert ran == long | {"params": ["y" * 20_000]}
    assert len(str(refused)) < 9000
    assert ("'start'" in refused["start"], "region" in refused["end"]) == (True, True)
    assert secretive == {"statement": "select [redacted]()", "lease": "twelve months"}
    assert caller.token not in gateway.log.read_text()


def test_an_answer_waits_for_its_record_and_is_withheld_without_it(own_deployment):
    own_deployment.serve()
    caller = own_deployment.tenant().caller()
    blocked = "select pid from pg_stat_activity where datname = current_database() and wait_event = 'relation'"
    holder = run(asyncpg.connect(own_deployment.database.url))
    run(holder.execute("begin; lock table audit"))
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(caller.post, WHOAMI)
        [(inserter,)] = eventually(lambda: own_deployment.database.fetch(f"{blocked} and query ^@ 'insert into audit'"))
        own_deployment.database.fetch("select pg_terminate_backend($1)", inserter)
        assert answer.result().status_code == 503
    run(holder.close())
    assert caller.post(WHOAMI).status_code == 200


def test_kill_9_loses_no_record_of_an_answered_call(own_deployment):
    gateway, tenant = own_deployment.serve(), own_deployment.tenant()
    caller, answered = tenant.caller(), []

    def call_until_killed():
        with suppress(httpx2.TransportError):
            while len(answered) < 5000:
                answered.append(caller.post(WHOAMI).raise_for_status().headers["x-request-id"])

    with ThreadPoolExecutor(8) as threads:
        callers = [threads.submit(call_until_killed) for _ in range(8)]
        eventually(lambda: len(answered) > 200, 60)
        gateway.kill()
        assert not any(each.exception() for each in wait(callers).done)
    assert set(answered) <= {request_id for (request_id,) in tenant.audit("request_id")}


def test_a_connection_that_sat_idle_is_not_trusted_with_records(deployment, monkeypatch):
    own = control.OwnConnection(deployment.control)

    async def backends():
        try:
            pids = [await own.value("select pg_backend_pid()") for _ in range(2)]
            monkeypatch.setattr(control, "IDLE_SECONDS", 0)
            return [*pids, await own.value("select pg_backend_pid()")]
        finally:
            own.hang_up()

    first, soon_after, after_a_pause = run(backends())
    assert first == soon_after != after_a_pause
