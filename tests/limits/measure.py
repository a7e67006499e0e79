"""Measures rate limits, fairness and memory with many tenants. Run as `python -m tests.limits.measure`, on Linux."""

import asyncio
import json
import os
import re
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from urllib.parse import urlsplit

from app.core.model import Database, Limits
from tests.support import gate
from tests.support.client import message
from tests.support.deployment import Deployment
from tests.support.postgres import Cluster


@asynccontextmanager
async def connected(callers):
    """For each caller, a function that calls tools on one bare connection, which adds little time of its own."""
    async with AsyncExitStack() as stack:

        async def connect(caller):
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(caller.url).port)
            stack.enter_context(closing(writer))
            head = f"POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {caller.token}\r\n"

            async def succeeds(tool, **arguments):
                body = json.dumps(message("tools/call", name=tool, arguments=arguments))
                writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
                length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
                return not json.loads(await reader.readexactly(int(length)))["result"].get("isError")

            return succeeds

        yield [await connect(caller) for caller in callers]


async def bursts(deployment):
    processes = deployment.gateways[0], deployment.serve()
    for rate in (30, 120, 600):
        caller = deployment.tenant(actor_rate=rate).caller()

        async def admitted(call, calls=rate // 30):
            return sum([await call("whoami") for _ in range(calls)])

        async with connected([caller.via(process) for process in processes] * 30) as calls:
            started = time.monotonic()
            total = sum(await asyncio.gather(*map(admitted, calls)))
        print(f"limit {rate}: {total} of {2 * rate} admitted in {time.monotonic() - started:.2f} s")
    processes[1].stop()


async def fairness(deployment):
    async def milliseconds(call):
        started = time.perf_counter()
        assert await call("query", statement="select 1")
        return (time.perf_counter() - started) * 1000

    greedy, alone, beside = deployment.tenant(gate.SCRIPT), [], []
    async with connected([deployment.tenant("").caller(), *[greedy.caller()] * 100]) as (quiet, *loud):
        # Short turns, so that anything else on the machine disturbs both sides alike.
        for _ in range(20):
            alone += [await milliseconds(quiet) for _ in range(300)]
            with gate.Gate(greedy.database) as closed:
                slow = asyncio.gather(*(call("query", statement=gate.STATEMENT) for call in loud))
                await asyncio.to_thread(closed.wait_for, Limits().connections)
                beside += [await milliseconds(quiet) for _ in range(300)]
            await slow
    for name, times in (("alone", alone), ("beside a saturated tenant", beside)):
        print(f"{name}: p50 {statistics.median(times):.2f} ms, p99 {statistics.quantiles(times, n=100)[98]:.2f} ms")


async def many_tenants(deployment):
    database = deployment.cluster.database(
        "".join(f"create table t{n} as select generate_series(1, 100) as id;" for n in range(30))
    )
    readers = database.new_role("grant select on all tables in schema public to {role}")
    callers, peak = [], 0
    for _ in range(1000):
        tenant = deployment.tenant(actor_rate=600, tenant_rate=6000)
        tenant.add_database(Database("main", database.new_role(attributes=f"in role {readers.user}").url))
        callers.append(tenant.caller())
        callers[-1].call("whoami")

    async def work(call):
        assert await call("describe_schema")
        for _ in range(20):
            assert await call("query", statement="table t1")
            await asyncio.sleep(0.4)

    async with connected(callers[:50] * 4) as calls:
        working = asyncio.gather(*map(work, calls))
        count = "select count(*) from pg_stat_activity where datname = $1 and backend_type = 'client backend'"
        while not (await asyncio.wait([working], timeout=0.3))[0]:
            peak = max(peak, await asyncio.to_thread(deployment.cluster.superuser.value, count, database.name))
        await working
    status = Path(f"/proc/{deployment.gateways[0].process.pid}/status").read_text()
    kibibytes = int(re.search(r"VmHWM:\s+(\d+)", status)[1])
    print(f"1,000 tenants, 50 active: at most {kibibytes * 1024 / 1e6:.0f} MB and {peak} connections")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(fsync="on") as cluster,
        Deployment(cluster, Path(folder)) as deployment,
    ):
        deployment.serve()
        for measure in (bursts, fairness, many_tenants):
            asyncio.run(measure(deployment))
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
