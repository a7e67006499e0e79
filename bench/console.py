"""How long each console page takes with 5 million audit records. Run with `python -m bench.console`."""

import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import cyclopts
import httpx2

from bench import postgres
from bench.postgres import CONTROL, DATA, PEER_LOGIN
from bench.process import BenchError, as_program
from bench.servers.base import Site
from bench.servers.gatepost import TENANT, Gatepost

_RECORDS, _DAYS, _TENANTS, _MEMBERS, _TABLES = 5_000_000, 30, 1000, 1000, 5000
_REPEATS = 8  # PostgreSQL may switch to a generic plan on a statement's sixth run.
_TARGET_MS = 200
_SUMMING_SECONDS = 600
_ROWS, _NONE, _UNFINISHED = 'class="call"', "No records match", "Search the rest"

# Nine records in ten are one tenant's. `agent` makes half of those, but never calls `tool_1` and is never refused,
# so each filter of such a pair matches a great many records and the pair matches none.
_AUDIT = f"""
create temporary table rebuilt as
select indexrelid::regclass::text as name, pg_get_indexdef(indexrelid) as definition
from pg_index where indrelid = 'audit'::regclass and not indisprimary;
select 'drop index ' || name from rebuilt \\gexec
insert into audit (time, request_id, method, outcome, tenant_id, tenant, actor, credential, client, tool, database,
                   arguments, rows, duration_ms)
select now() - interval '{_DAYS} days' * (1 - n / {_RECORDS}::float8), 'request' || n, 'tools/call',
       case when n = 1 then 'timeout' when n % 14 = 1 then 'rate_limited' else 'ok' end, t.id, t.name,
       case when n = 1 then 'rare' when n % 2 = 0 then 'agent' when n < {_RECORDS} / 5 then 'retired'
            else 'member' || n / 2 % 199 end,
       'tok_0123456789abcdef', 'cursor/3.1',
       case when n = 1 then 'rare' when n % 2 = 0 then 'query' when n % 4 = 1 then 'tool_1' else 'tool_' || n % 19 end,
       'main', '{{"statement":"select status, total from orders where id = ' || n || '"}}', 1, 1 + n % 23
from generate_series(1, {_RECORDS}) n,
     lateral (select * from tenant
              where name = case when n / 10 % 10 = 9 then 'team' || n / 100 % {_TENANTS} else '{TENANT}' end
              offset 0) t;
set maintenance_work_mem = '512MB';
select definition from rebuilt \\gexec
"""
_TEAM = f"""
insert into member (tenant_id, actor, role, is_agent)
select id, 'member' || n, 'reader', false from tenant, generate_series(1, {_MEMBERS}) n where name = '{TENANT}';
insert into token (id, tenant_id, member_id, kind, digest, lineage, expires_at)
select 'tok_' || left(md5(actor), 16), tenant_id, id, 'personal', sha256(id::text::bytea), '{{}}', '2100-01-01'
from member where actor like 'member%';
insert into task (tenant_id, id, title, description, created_by, status, priority, waiting_on)
select id, 'task_' || left(md5(n::text), 12), 'Task ' || n, '', 'agent', (array['open', 'done'])[1 + n % 2], n % 4, 0
from tenant, generate_series(1, 10000) n where name = '{TENANT}';
"""
_WIDE_SCHEMA = f"""
select format('create table wide_%s (id integer, name text, made date)', n) from generate_series(1, {_TABLES}) n \\gexec
grant select on all tables in schema public to {PEER_LOGIN};
"""


def prepare(stack: ExitStack) -> Gatepost:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gatepost-bench-", dir="/var/tmp")))
    server = stack.enter_context(postgres.start(folder))
    gatepost = Gatepost(Site(folder, server, stack, workers=1))
    gatepost.cli("tenant", "set", TENANT, "--tasks", "on")
    gatepost.cli("member", "set", TENANT, "agent", "--role", "admin")
    gatepost.add_tenants(*(f"team{number}" for number in range(60)))  # More than a page of them have a database.
    server.sql(CONTROL, f"insert into tenant (name) select 'team' || n from generate_series(60, {_TENANTS - 1}) n")
    server.sql(DATA, _WIDE_SCHEMA)
    print(f"Loading {_RECORDS:,} audit records", file=sys.stderr)
    server.sql(CONTROL, f"begin; {_TEAM} {_AUDIT} commit;")
    print("Waiting for the usage sums", file=sys.stderr)
    deadline = time.monotonic() + _SUMMING_SECONDS
    while server.sql(CONTROL, "select summed_id >= (select max(id) from audit) from usage_progress") != "t":
        if time.monotonic() > deadline:
            raise BenchError("The usage sums did not catch up.")
        time.sleep(1)
    server.sql(CONTROL, "vacuum analyze; checkpoint")
    return gatepost


def cases(gatepost: Gatepost, stack: ExitStack) -> Iterator[tuple[str, Callable[[], str], str]]:
    """A title, what to time, and a pattern that the answer must hold."""

    def signed_in(path: str, **form: str) -> Callable[[str], str]:
        http = stack.enter_context(
            httpx2.Client(base_url=f"http://127.0.0.1:{gatepost.port}", trust_env=False, timeout=60)
        )
        [csrf] = re.findall(r'name="csrf" value="(\w+)"', http.get("/signin").text)
        http.post(path, data={"csrf": csrf, **form})
        return lambda page: http.get(f"/console/{page}").raise_for_status().text

    admin = signed_in("/signin", token=gatepost.token)
    newcomer = signed_in("/signin", token=gatepost.cli("token", "create", TENANT, "agent", "--scope", "packs"))
    operator = signed_in("/signin/operator", code=gatepost.cli("console-link").partition("code=")[2].split()[0])
    task_id = gatepost.site.postgres.sql(CONTROL, "select min(id) from task where status = 'open'")
    deep = urlencode({"before": f"{(datetime.now(UTC) - timedelta(days=_DAYS - 1)).isoformat()} 0"})
    pages = {
        "connect": "Create token",
        "schema": "Next",
        "schema?from=4900": "wide_",
        "schema?search=wide": "wide_",
        "schema?table=wide_77": "made",
        "tools": "describe_schema",
        "tools/query": "statement",
        "tasks": "Task 9",
        f"tasks/{task_id}": "Take this task",
        "activity": _ROWS,
        "tokens": "this session",
        "approvals": "Nothing is waiting",
        "members": "member1",
        **dict.fromkeys((f"usage?span={span}" for span in ("1h", "24h", "7d", "30d", "30d&actor=agent")), "Busiest"),
        **dict.fromkeys(("audit", "audit?since=1h", f"audit?{deep}", f"audit?actor=agent&tool=query&{deep}"), _ROWS),
        **dict.fromkeys(("audit?actor=agent", "audit?actor=retired", "audit?tool=query", "audit?outcome=ok"), _ROWS),
        **dict.fromkeys(("audit?actor=rare", "audit?tool=rare", "audit?outcome=timeout"), _ROWS),
        **dict.fromkeys(("audit?actor=rare&outcome=timeout", "audit?actor=retired&tool=tool_1"), _ROWS),
        **dict.fromkeys(("audit?actor=nobody", "audit?tool=nothing", "audit?outcome=blocked"), _NONE),
        **dict.fromkeys(("audit?actor=agent&tool=rare", "audit?actor=agent&tool=tool_1&since=1h"), _NONE),
        "audit?actor=agent&tool=tool_1": f"{_NONE}|{_UNFINISHED}",
        "audit?actor=agent&outcome=rate_limited": f"{_NONE}|{_UNFINISHED}",
        "audit?tool=query&outcome=rate_limited": f"{_NONE}|{_UNFINISHED}",
        "audit?actor=agent&tool=tool_1&thorough=1": f"{_NONE}|{_UNFINISHED}",
        "audit.csv?actor=rare": "request1",
    }
    for page, expected in pages.items():
        yield page, partial(admin, page), expected
    yield "activity, of a busy member's unused token", partial(newcomer, "activity"), "No recent calls"
    for page in ("tenants", "tenants?search=team99", "tenants?after=team9", f"tenants/{TENANT}"):
        yield page, partial(operator, page), "team9|member1|team1"
    yield "gatepost tenant show (for the time to start)", partial(gatepost.cli, "tenant", "show", TENANT), TENANT
    for options, expected in {
        "": "request",
        f"--tenant {TENANT} --actor retired": "retired",
        "--tenant team5 --actor agent": "team5",
        "--actor nobody": "^$",
    }.items():
        yield f"gatepost audit {options}", partial(gatepost.cli, "audit", "--json", *options.split()), expected


def report(gatepost: Gatepost, stack: ExitStack) -> None:
    print(
        f"| page (target: under {_TARGET_MS} ms) | first ms | median ms | slowest later ms | |\n|---|--:|--:|--:|---|"
    )
    for title, fetch, expected in cases(gatepost, stack):
        times = []
        for _ in range(3 if title.startswith("gatepost") or "thorough" in title else _REPEATS):
            start = time.perf_counter()
            answer = fetch()
            times.append((time.perf_counter() - start) * 1000)
            if not re.search(expected, answer):
                raise BenchError(f"{title} lacks {expected!r}:\n{answer[-2000:]}")
        note = "stopped early, and offers to go on" if _UNFINISHED in answer else ""
        print(f"| {title} | {times[0]:.0f} | {median(times):.0f} | {max(times[1:]):.0f} | {note} |", flush=True)


def main() -> None:
    """Time every page of the console with 5 million audit records. It takes a few minutes."""
    with ExitStack() as servers:
        report(prepare(servers), servers)


if __name__ == "__main__":
    with as_program():
        cyclopts.run(main)
