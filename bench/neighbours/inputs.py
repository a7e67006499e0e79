"""The bad behaviour. Each input sets itself up, yields, and then runs while the neighbour is timed."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

import httpx2
import orjson
import yaml

from app.aio.budget import MAX_CONTAINERS
from app.core.model import Database, Upstream
from app.features.packs.file import PackFile
from app.features.upstreams import attaching
from app.manage import packs
from app.store import tenants
from bench.client import Request, tool
from bench.managing import as_operator
from bench.neighbours.sender import Sender, encoded, write
from bench.neighbours.stage import TENANT, Stage, is_ready
from bench.process import BenchError

Steps = Callable[[Stage], AsyncIterator[None]]

SECONDS = 4
MEGABYTE = 1_040_000
WIDE_STATEMENT = "select " + ",".join("a" * 32_000)
EXACT_NUMBERS = encoded(Request("ping", {"x": [0.1234567890123456, *[1.5] * (MEGABYTE // 4)]}))
CHUNKED = b"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1\r\ntransfer-encoding: chunked\r\n\r\n"
BATCH = encoded(*[tool("query", statement=f"select '{secrets.token_hex(4000)}'")] * 50)


class Input(NamedTuple):
    steps: Steps
    answers: frozenset[str]
    """What the sender may be told."""
    reads_log: bool


INPUTS: dict[str, Input] = {}


def answered_with(*answers: str, reads_log: bool = True) -> Callable[[Steps], Steps]:
    def register(steps: Steps) -> Steps:
        INPUTS[steps.__name__.replace("_", "-")] = Input(steps, frozenset(answers), reads_log)
        return steps

    return register


async def _behind_sleepers(stage: Stage, statement: str) -> None:
    sleep, waiting = encoded(tool("query", statement="select pg_sleep(4)")), encoded(tool("query", statement=statement))
    sleepers = asyncio.gather(*(stage.sender.post(sleep) for _ in range(10)))
    await asyncio.sleep(0.3)
    await asyncio.gather(sleepers, *(stage.sender.post(waiting) for _ in range(40 * stage.scale)))


@answered_with("ok", "sql_error", "rate_limited", "busy")
async def wide_statements(stage: Stage) -> AsyncIterator[None]:
    await stage.add_database()
    yield
    await _behind_sleepers(stage, WIDE_STATEMENT)


@answered_with("ok", "rate_limited", "busy")
async def long_lists(stage: Stage) -> AsyncIterator[None]:
    await stage.add_database()
    yield
    await _behind_sleepers(stage, f"select 1 in ({','.join(map(str, range(12_000)))})")


@answered_with("ok", "rate_limited", "busy")
async def exact_numbers(stage: Stage) -> AsyncIterator[None]:
    await stage.limit(actor_rate=1, tenant_rate=1)
    yield
    await stage.sender.keep_posting(EXACT_NUMBERS, 4 * stage.scale, SECONDS)


@answered_with("ok", "rate_limited", "busy", "too_large")
async def nested_arrays(stage: Stage) -> AsyncIterator[None]:
    yield
    for count in (MAX_CONTAINERS - 10, MEGABYTE // 3):
        await stage.sender.keep_posting(encoded(Request("ping", {"x": [[]] * count})), 4 * stage.scale, SECONDS)


@answered_with("ok", "rate_limited", "busy")
async def listings(stage: Stage) -> AsyncIterator[None]:
    await stage.add_database()
    resources = [
        {
            "name": f"number{n}",
            "description": "A number.",
            "uri": f"numbers://{n}/{{id}}",
            "parameters": [{"name": "id", "type": "integer", "description": "Which."}],
            "statement": "select $1::int",
            "listing": "select generate_series(1, 10)",
        }
        for n in range(10 * stage.scale)
    ]
    pack = PackFile("pack", yaml.safe_dump({"name": "numbers", "resources": resources}).encode())
    await packs.put(as_operator(stage.control), [TENANT], pack)
    await stage.limit(actor_rate=1)
    yield
    await stage.sender.keep_posting(encoded(Request("resources/list", {})), 16 * stage.scale, SECONDS)
    if stage.sender.answers["ok"] > 1:
        raise BenchError("Listings ran past the rate limit.")


@answered_with("ok", "rate_limited", "busy")
async def refused_batches(stage: Stage) -> AsyncIterator[None]:
    await stage.add_database()
    await stage.limit(actor_rate=1)
    yield
    await stage.sender.keep_posting(BATCH, 4 * stage.scale, SECONDS)
    sql = "select sum(pg_column_size(audit)) from audit where tenant = $1"
    stage.remark = f"{await stage.control.value(sql, TENANT) / 1e3:.0f} KB of audit records"


@answered_with("431", "closed")
async def header_lines(stage: Stage) -> AsyncIterator[None]:
    yield
    lines = b"".join(b"x-%d: y\r\n" % n for n in range(100_000))
    await stage.sender.keep_sending([b"POST /mcp HTTP/1.1\r\n", *[lines] * 35 * stage.scale], 4 * stage.scale, SECONDS)


@answered_with("408", "503", "closed")
async def unfinished_heads(stage: Stage) -> AsyncIterator[None]:
    yield
    head = b"POST /mcp HTTP/1.1\r\nx: " + b"y" * 60_000
    await asyncio.gather(*(stage.sender.send([head]) for _ in range(600 * stage.scale)))


@answered_with("busy", "408", "503", "closed")
async def unfinished_bodies(stage: Stage) -> AsyncIterator[None]:
    yield
    parts = stage.sender.head(MEGABYTE + 1), b" " * MEGABYTE
    await asyncio.gather(*(stage.sender.send(parts) for _ in range(600 * stage.scale)))


@answered_with("unauthenticated", "431", "503", "closed")
async def endless_trailers(stage: Stage) -> AsyncIterator[None]:
    yield
    parts = CHUNKED + b"0\r\nx: ", b"y" * 3_000_000
    await asyncio.gather(*(stage.sender.insist(parts, SECONDS) for _ in range(100 * stage.scale)))


@answered_with("408", "503", "closed")
async def unfinished_forms(stage: Stage) -> AsyncIterator[None]:
    """From several addresses that have not signed in, while the neighbour sends a large message."""
    yield
    form = b"POST /signin HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: 63001\r\n\r\n" + b"a" * 63_000
    strangers = [replace(stage.sender, address=f"127.0.0.{n}") for n in (2, 3, 4)]
    sending = asyncio.gather(*(each.send([form]) for each in strangers for _ in range(280 * stage.scale)))
    await asyncio.sleep(SECONDS)
    neighbour = Sender(stage.sender.port, stage.neighbours_token)
    await neighbour.post(encoded(tool("query", statement="select length($1::text)", params=["x" * 300_000])))
    await sending
    if not neighbour.answers["ok"]:
        raise BenchError(f"The neighbour's large message got {min(neighbour.answers)}.")


@answered_with("unauthenticated", "503")
async def tiny_chunks(stage: Stage) -> AsyncIterator[None]:
    yield
    parts = [CHUNKED, *[b"1\r\nx\r\n" * 650] * 10 * SECONDS]
    await asyncio.gather(*(stage.sender.insist(parts, 0.1) for _ in range(300 * stage.scale)))


@answered_with()
async def unread_replies(stage: Stage) -> AsyncIterator[None]:
    await stage.add_database()
    await stage.limit(actor_rate=0, tenant_rate=0, max_result_bytes=1_000_000)
    yield
    body = encoded(tool("query", statement="select repeat('x', 900000)"))
    async with AsyncExitStack() as stack:
        for _ in range(20 * stage.scale):
            _, writer = await stack.enter_async_context(stage.sender.connection())
            writer.transport.pause_reading()  # type: ignore[attr-defined]
            writer.write((stage.sender.head(len(body)) + body) * 10)
        await asyncio.sleep(3 * SECONDS)


@answered_with("unauthenticated")
async def guessed_tokens(stage: Stage) -> AsyncIterator[None]:
    yield
    stage.sender.token = f"gp_{secrets.token_urlsafe(32)}"
    await stage.sender.keep_posting(encoded(Request("ping", {})), 50 * stage.scale, SECONDS)


@answered_with("ok", reads_log=False)
async def unread_log(stage: Stage) -> AsyncIterator[None]:
    await stage.limit(actor_rate=0, tenant_rate=0)
    yield
    batch = encoded(*[tool("whoami")] * 50)
    for _ in range(60 * stage.scale):
        await stage.sender.post(batch)


@answered_with("ok", "sql_error")
async def large_catalog(stage: Stage) -> AsyncIterator[None]:
    columns = ", ".join(f"column_{n} text" for n in range(8))
    database = await stage.add_database(
        f"""do $$ begin for n in 1..{50_000 * stage.scale} loop
                execute format('create table table_%s (id int, {columns}) partition by list (id)', n);
                if n % 1000 = 0 then commit; end if;
            end loop; end $$; vacuum analyze; checkpoint"""
    )
    yield
    started = time.monotonic()
    for change in range(2):
        await asyncio.to_thread(stage.postgres.sql, database, f"create table later_{change} ()")
        await asyncio.sleep(1)
        for request in (
            tool("query", statement="table tabel_4321"),
            tool("describe_schema"),
            tool("describe_schema", search="column_1 table_77"),
            tool("describe_schema", tables=["table_49999"]),
            Request("resources/list", {"cursor": "40000"}),
        ):
            await stage.sender.post(encoded(request))
    stage.remark = f"{(time.monotonic() - started) / 2 - 1:.1f} s for five calls after a change"


@answered_with("ok", "rate_limited")
async def large_enum(stage: Stage) -> AsyncIterator[None]:
    labels = ", ".join(f"'label_{n}'" for n in range(4000 * stage.scale))
    columns = ", ".join(f"c{n} big" for n in range(1000))
    tables = "".join(f"create table t{n} ({columns});" for n in range(stage.scale))
    await stage.add_database(f"create type big as enum ({labels}); {tables}")
    yield
    for arguments in ({}, {"tables": [f"t{n}" for n in range(stage.scale)]}):
        await stage.sender.keep_posting(encoded(tool("describe_schema", **arguments)), 4, 1)


@answered_with("database_unavailable", "rate_limited", "busy")
async def verified_logins(stage: Stage) -> AsyncIterator[None]:
    """The system's CAs are loaded before the server is asked, so it need not speak TLS."""
    await stage.register(Database("main", stage.postgres.reader_url().replace("disable", "verify-full")))
    yield
    await stage.sender.keep_posting(encoded(tool("query", statement="select 1")), 10 * stage.scale, SECONDS)


@answered_with("ok")
async def failover(stage: Stage) -> AsyncIterator[None]:
    """Connections that were open go silent, and new ones work."""
    pumps = set[asyncio.Task[None]]()

    async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while data := await source.read(65_536):
            sink.write(data)

    async def relay(client_in: asyncio.StreamReader, client_out: asyncio.StreamWriter) -> None:
        server_in, server_out = await asyncio.open_connection("127.0.0.1", stage.postgres.port)
        kept.extend([client_out, server_out])
        pumps.update(map(asyncio.create_task, [pump(client_in, server_out), pump(server_in, client_out)]))

    kept: list[object] = []
    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    await stage.add_database(port=server.sockets[0].getsockname()[1])
    await asyncio.gather(
        *(stage.sender.post(encoded(tool("query", statement="select pg_sleep(1)"))) for _ in range(10))
    )
    yield
    for each in pumps:
        each.cancel()
    started = time.monotonic()
    await asyncio.gather(
        *(stage.sender.post(encoded(tool("query", statement="select 1"))) for _ in range(10 * stage.scale))
    )
    stage.remark = f"all answered in {time.monotonic() - started:.1f} s"
    server.close()


@answered_with("ok", "503")
async def read_only_control(stage: Stage) -> AsyncIterator[None]:
    """Nobody is served during it, so the neighbour is timed afterwards."""
    await stage.limit(actor_rate=0, tenant_rate=0)
    create = encoded(tool("create_task", title="A task"))

    def set_read_only(value: str) -> None:
        stage.postgres.sql(
            "postgres",
            f"""alter database {stage.control_name} set default_transaction_read_only = {value};
                select pg_terminate_backend(pid) from pg_stat_activity where datname = '{stage.control_name}'
                and '{value}' = 'on'""",
        )

    set_read_only("on")
    await stage.sender.keep_posting(create, 8, 4 * stage.scale)
    if is_ready(stage.sender.port):
        raise BenchError("/readyz was 200 while calls were refused.")
    set_read_only("off")
    started = time.monotonic()
    while b"task_id" not in await stage.sender.post(create):
        if time.monotonic() - started > SECONDS:
            raise BenchError("Writes still fail after the control database has recovered.")
    stage.remark, refused = f"serving {time.monotonic() - started:.1f} s after it", stage.sender.answers["503"]
    yield
    await stage.sender.keep_posting(create, 4, SECONDS)
    if stage.sender.answers["503"] > refused:
        raise BenchError("Writes still failed after the control database had recovered.")


@answered_with("ok", "busy", "rate_limited")
async def upstream_results(stage: Stage) -> AsyncIterator[None]:
    content = orjson.dumps([{"type": "text", "text": "x" * 50}] * 45_000)

    async def upstream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError):
            length = re.findall(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            request = orjson.loads(await reader.readexactly(int(length[0])))
            result = results.get(request["method"], b'{"content":%b}' % content)
            body = b'{"jsonrpc":"2.0","id":%d,"result":%b}' % (request["id"], result)
            await write(
                writer, [b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(body), body]
            )
        writer.close()

    results = {
        "server/discover": b'{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}',
        "tools/list": b'{"tools":[{"name":"all","inputSchema":{"type":"object"}}]}',
    }
    server = await asyncio.start_server(upstream, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
    await attaching.add(stage.control, await tenants.get(stage.control, TENANT), Upstream("big", url))
    yield
    await stage.sender.keep_posting(encoded(tool("big_all")), 10 * stage.scale, SECONDS)
    server.close()


@answered_with("ok")
async def audit_pages(stage: Stage) -> AsyncIterator[None]:
    """The console's audit page and its export, over records that are each as large as a message."""
    await stage.control.fetch(
        """insert into audit (time, request_id, method, outcome, tenant_id, tenant, actor, arguments, duration_ms)
           select now(), n, 'tools/call', 'ok', id, name, 'agent', to_json(repeat('<', $2)), 0
           from tenant, generate_series(1, $3) n where name = $1""",
        TENANT,
        MEGABYTE,
        50 * stage.scale,
    )
    async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{stage.sender.port}", timeout=90) as browser:
        [csrf] = set(re.findall(r'name="csrf" value="(\w+)"', (await browser.get("/signin")).text))
        await browser.post("/signin", data={"csrf": csrf, "token": stage.sender.token})
        yield

        async def fetch(path: str) -> None:
            async with browser.stream("GET", path) as response:
                async for _ in response.aiter_raw():
                    pass
            stage.sender.answers["ok" if response.status_code == 200 else str(response.status_code)] += 1

        await asyncio.gather(*map(fetch, ["/console/audit", "/console/activity", "/console/audit.csv"] * 4))
