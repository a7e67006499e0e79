import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import gate
from tests.support.streams import Peer, cancellation, tool_result
from tests.support.tools import eventually

ENDLESS = "select generate_series(1, 10000000000)"
STUBBORN = """
create function stubborn() returns int stable language plpgsql as $$ begin
    loop begin perform pg_sleep(60); exception when query_canceled then end; end loop;
end $$
"""


@pytest.fixture(scope="module")
def tenant(deployment):
    return deployment.tenant(gate.SCRIPT, max_rows=10, max_result_bytes=2000, connections=1)


@pytest.fixture(scope="module")
def limited(tenant):
    return tenant.caller()


@pytest.mark.parametrize(
    "statement",
    [
        ENDLESS,
        f"{ENDLESS} limit 11 -- limit 1",
        f"{ENDLESS} limit all",
        f"{ENDLESS} limit 9999999999 offset 1",
        f"(select 1 limit 1) union all ({ENDLESS})",
        "select 1 from generate_series(1, 50) order by 1 fetch first 1 row with ties",
        "with recursive n(i) as (select 1 union all select i + 1 from n) table n",
        "values " + ", ".join(["(1)"] * 11),
        "show all",
        "explain " + " union all ".join(["select 1"] * 20),
    ],
    ids=lambda statement: statement[-40:],
)
def test_the_row_cap_holds_for_any_shape(limited, statement):
    result = limited.call("query", statement=statement, max_rows=500)
    assert (len(result["rows"]), result["row_count"], result["truncated"]) == (10, 10, True)
    assert "more rows" in result["hint"]


def test_a_result_that_just_fits_is_not_truncated(limited):
    assert not limited.call("query", statement="select generate_series(1, 10)")["truncated"]
    frame = len(json.dumps(limited.call("query", statement="select '' a"), separators=(",", ":")))
    for size, is_cut in ((2000 - frame, False), (2001 - frame, True)):
        assert limited.call("query", statement=f"select repeat('x', {size}) a")["truncated"] is is_cut


@pytest.mark.parametrize("count", [1000, 100_000])
def test_a_cut_cell_is_marked_and_its_neighbours_are_whole(limited, count):
    reply = limited.rpc("tools/call", name="query", arguments={"statement": f"select 7, repeat('東', {count}), 'z'"})
    assert len(reply["result"]["content"][0]["text"].encode()) <= 2000
    [[first, cut, last]] = tool_result(reply)["rows"]
    assert (first, last) == (7, "z")
    assert re.fullmatch(rf"東+…\[cut from {3 * count} bytes\]", cut)


def test_the_byte_cap_drops_whole_rows(limited):
    result = limited.call("query", statement="select repeat('x', 500) from generate_series(1, 9)")
    assert (result["rows"], result["truncated"]) == ([["x" * 500]] * 3, True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_huge_results_and_errors_do_not_grow_the_gateway(gateway, caller):
    def peak_megabytes():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[1]) / 1024

    before = peak_megabytes()
    [[cell]] = caller.rows("select repeat(repeat('x', 1000000), $1)", 400)
    assert cell.endswith("[cut from 400000000 bytes]")
    rows = "select repeat(repeat('x', 1000), 5000) from generate_series(1, 100)"
    assert caller.call("query", statement=rows)["truncated"]
    wide = "select " + ", ".join(["cell"] * 200) + " from (select repeat(chr(1), 300000) offset 0) t(cell)"
    assert caller.call("query", statement=wide)["truncated"]
    assert len(caller.fail("query", statement="select repeat('x', 5000000)::int")["message"]) < 3000
    assert peak_megabytes() - before < 100
    assert caller.rows("select 1") == [[1]]


def test_the_row_cap_keeps_parallel_workers(deployment):
    tenant = deployment.tenant(
        """create table t as select generate_series(1, 1000);
           create function pid() returns int stable parallel safe language plpgsql
           as 'begin return pg_backend_pid(); end'"""
    )
    for setting in ("parallel_setup_cost", "min_parallel_table_scan_size", "parallel_leader_participation"):
        tenant.database.execute(f"alter database {tenant.database.name} set {setting} = 0")
    [[scanner, leader]] = tenant.caller().rows("select max(pid()), (select pg_backend_pid()) from t")
    assert scanner != leader


@pytest.mark.parametrize("statement", ["select pg_sleep(60)", "select stubborn()"])
def test_a_timeout_stops_the_query(deployment, statement):
    tenant = deployment.tenant(STUBBORN, timeout=0.5)
    assert tenant.caller().fail("query", statement=statement)["error"] == "timeout"
    sleeping = "select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"
    eventually(lambda: not tenant.database.fetch(sleeping))
    assert tenant.caller().rows("select 1") == [[1]]


@pytest.mark.parametrize("ending", ["cancel", "hang up"])
def test_a_long_query_reports_progress_and_stops_with_its_client(tenant, limited, ending):
    peer = Peer(limited)
    request = peer.call("query", statement=gate.STATEMENT)
    request["params"]["_meta"] = {"progressToken": "p"}
    with gate.Gate(tenant.database) as closed:
        with peer.stream(request) as stream:
            assert next(stream)["params"]["progressToken"] == "p"
            closed.wait_for(1)
            if ending == "cancel":
                peer.post(cancellation(request))
                closed.wait_for(0)
        closed.wait_for(0)
    assert limited.rows(gate.STATEMENT) == [[1]]


def test_a_tenant_with_no_connection_left_does_not_hold_up_another(tenant, limited, caller):
    with ThreadPoolExecutor(3) as pool, gate.Gate(tenant.database) as closed:
        stuck = [pool.submit(limited.rows, gate.STATEMENT) for _ in range(3)]
        closed.wait_for(1)
        assert caller.rows("select 1") == [[1]]
        assert closed.waiting == 1
    assert [each.result() for each in stuck] == [[[1]]] * 3
