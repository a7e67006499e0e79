"""What is timed over HTTP."""

from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection

import orjson

from app.core.codec import Json
from bench.client import HANDSHAKE, MODERN, Call, Client, Request, tool
from bench.latency.sizes import Size
from bench.latency.timing import Timings
from bench.process import BenchError


@dataclass
class Timer:
    """On the standard library's client, which adds a tenth of what httpx would."""

    connection: HTTPConnection
    client: Client
    token: str
    timings: Timings

    def once(self, what: str, given: str, request: Request, expected: str = "") -> Json:
        headers, body = self.client.encode(Call(self.token, request))
        with self.timings.of(what, given):
            self.connection.request("POST", "/mcp", body.encode(), headers)
            answer = self.connection.getresponse().read()
        result: Json | None = orjson.loads(answer.rpartition(b"\ndata:")[2]).get("result")
        if result is None or result.get("isError") or expected.encode() not in answer:
            raise BenchError(f"{what} ({given}) answered: {answer[:500]!r}")
        return result

    def repeat(self, what: str, given: str, request: Request, expected: str) -> None:
        for _ in self.timings.turns():
            self.once(what, given, request, expected)

    def call(self, what: str, given: str, name: str, /, **arguments: object) -> Json:
        answer: Json = orjson.loads(self.once(what, given, tool(name, **arguments))["content"][0]["text"])
        return answer


def time_calls(connection: HTTPConnection, url: str, token: str, size: Size, timings: Timings) -> None:
    older, timer = (Timer(connection, Client(url, era), token, timings) for era in (HANDSHAKE, MODERN))
    entries, tables, rows = f"{size.entries} in a pack", f"{size.tables:,} tables", f"{size.rows:,} rows"
    hello = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    prompt = {"name": "items_0", "arguments": {"count": str(size.rows)}}
    typed = {"ref": {"type": "ref/prompt", "name": "items_0"}, "argument": {"name": "count", "value": "1"}}
    typed_table = {
        "ref": {"type": "ref/resource", "uri": "pg://table/{name}"},
        "argument": {"name": "name", "value": "ref"},
    }
    last_item, whole = f"item {size.rows}", r"\"truncated\":false"

    older.repeat("initialize", entries, Request("initialize", hello), "serverInfo")
    for case in (
        ("server/discover", entries, Request("server/discover", {}), MODERN),
        ("tools/list", entries, Request("tools/list", {}), "items_0"),
        ("prompts/list", entries, Request("prompts/list", {}), "items_0"),
        ("describe_schema", tables, tool("describe_schema"), "customer_"),
        ("describe_schema, search", tables, tool("describe_schema", search="refund amount"), "refund_"),
        ("describe_schema, one table", tables, tool("describe_schema", tables=["refund_4"]), "due_on"),
        ("resources/list", f"{entries}, {tables}", Request("resources/list", {}), "uri"),
        ("resources/read, schema", tables, Request("resources/read", {"uri": "pg://schema"}), "customer_"),
        ("resources/read, pack", rows, Request("resources/read", {"uri": f"items://first/{size.rows}"}), last_item),
        ("prompts/get", rows, Request("prompts/get", prompt), last_item),
        ("completion, by SQL", entries, Request("completion/complete", typed), '"10"'),
        ("completion of a table", tables, Request("completion/complete", typed_table), "refund_"),
        ("query, 1 row", f"{size.columns} columns", tool("query", statement="table wide limit 1"), whole),
        ("query, 100 rows", f"{size.columns} columns", tool("query", statement="table wide"), whole),
        ("query, a JSON cell", f"{size.cell_bytes:,} bytes", tool("query", statement="table document"), whole),
    ):
        timer.repeat(*case)
    _time_writes(timer, size)
    _time_tasks(timer, size)


def _time_writes(timer: Timer, size: Size) -> None:
    given, statement = f"{size.rows:,} rows", f"update item set stock = stock + 1 where id <= {size.rows}"
    for _ in timer.timings.turns():
        preview = timer.call("execute, preview", given, "execute", statement=statement)
        timer.call("execute, commit", given, "execute", statement=statement, confirm=preview["confirm"])


def _time_tasks(timer: Timer, size: Size) -> None:
    text = "x" * size.text_chars

    def step(name: str, /, **arguments: object) -> Json:
        return timer.call(name, f"texts of {size.text_chars:,} characters", name, **arguments)

    for _ in timer.timings.turns(at_least=50):
        on_task = partial(step, task_id=step("create_task", title="Count the stock", description=text)["task_id"])
        lease = on_task("claim_task")["lease"]
        on_task("renew_lease", lease=lease, note=text)
        on_task("add_artifact", lease=lease, name="count.txt", content=text)
        on_task("handoff_task", lease=lease, note=text)
        on_task("complete_task", lease=on_task("claim_task")["lease"], summary=text)
        on_task("get_task")
        step("list_tasks")
