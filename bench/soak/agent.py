"""What a tenant holds, and the calls that its agents make."""

import asyncio
import random
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import httpx2
import orjson

from app.core.codec import Json
from bench.client import Call, Client, Request, tool
from bench.operated import Contents
from bench.soak.ledger import Ledger

_ITEMS = 1000
_OUTAGES = frozenset({"database_unavailable", "outcome_unknown", "was rolled back"})


def contents(tenant: str) -> Contents:
    """Tenants share every name and statement, so a cache that ignored the tenant would show."""
    by_id = {
        "description": f"An item of {tenant}.",
        "parameters": [{"name": "id", "type": "integer", "description": "Its id."}],
        "statement": "select id, owner from item where id = $1",
    }
    return Contents(
        f"""create table item (id integer primary key, owner text, only_in_{tenant} text);
            insert into item select n, '{tenant}' from generate_series(1, {_ITEMS}) n;
            create table entry (key text)""",
        {
            "name": "items",
            "tools": [{"name": "lookup_item", **by_id}],
            "resources": [{"name": "item", "uri": "items://item/{id}", **by_id}],
        },
    )


class _Unanswered(Exception):
    """The ledger has the reason, and the rest of the errand is dropped."""


@dataclass
class Agent:
    tenant: str
    token: str
    client: Client
    urls: Sequence[str]
    ledger: Ledger
    pause_seconds: float
    _next_call: float = 0

    async def work(self, stop: asyncio.Event) -> None:
        errands = {self._query: 8, self._declared: 5, self._browse: 4, self._write: 1, self._task: 0.5}
        async with httpx2.AsyncClient(timeout=60, trust_env=False, verify=False) as self._http:
            while not stop.is_set():
                [errand] = random.choices(list(errands), list(errands.values()))
                with suppress(_Unanswered):
                    await errand()

    async def _query(self) -> None:
        first, rows = random.randint(1, _ITEMS - 100), random.choice((1, 1, 1, 100))
        # The comment makes each statement new, which a cache with no bound would show as growth.
        statement = f"select * from item where id >= {first} order by id limit {rows} -- {secrets.token_hex(8)}"
        await self._send(tool("query", statement=statement), f'[{first},"{self.tenant}"', f'"row_count":{rows},')

    async def _declared(self) -> None:
        item = random.randint(1, _ITEMS)
        await self._send(tool("lookup_item", id=item), f'[[{item},"{self.tenant}"]]')

    async def _browse(self) -> None:
        requests = (
            tool("whoami"),
            tool("describe_schema"),
            tool("describe_schema", tables=["item"]),
            Request("tools/list", {}),
            Request("resources/read", {"uri": "pg://schema"}),
            Request("resources/read", {"uri": f"items://item/{random.randint(1, _ITEMS)}"}),
        )
        await self._send(random.choice(requests), self.tenant)

    async def _write(self) -> None:
        key = secrets.token_hex(8)
        # It affects a row only in the tenant's own database.
        statement = "insert into entry select $1 from item where id = 1 and owner = $2"
        change = {"statement": statement, "params": [key, self.tenant]}
        preview = await self._ask(tool("execute", **change), '"rows_affected":1,', '"committed":false')
        await self._send(tool("execute", **change, confirm=preview["confirm"]), '"committed":true')
        self.ledger.committed[self.tenant].add(key)

    async def _task(self) -> None:
        task = (await self._ask(tool("create_task", title=f"For {self.tenant}")))["task_id"]
        lease = (await self._ask(tool("claim_task", task_id=task), self.tenant))["lease"]
        await self._send(tool("complete_task", task_id=task, lease=lease, summary="Done."), '"receipt"')
        await self._send(Request("resources/read", {"uri": f"task://{task}"}), self.tenant, '"done"')
        await self._send(tool("list_tasks", limit=5), self.tenant)

    async def _ask(self, request: Request, *expected: str) -> Json:
        answer: Json = orjson.loads(await self._send(request, *expected))
        return answer

    async def _send(self, request: Request, *expected: str) -> str:
        """To either replica, so that a preview and its commit often meet different ones."""
        # Counted from the last call's start, so that slow answers do not lower the rate.
        await asyncio.sleep(self._next_call - time.monotonic())
        self._next_call = time.monotonic() + random.uniform(0, 2 * self.pause_seconds)
        headers, body = self.client.encode(Call(self.token, request))
        number, began = secrets.token_hex(6), time.monotonic()
        try:
            response = await self._http.post(
                random.choice(self.urls), headers=headers, content=body.replace("@N@", number)
            )
        except httpx2.TransportError as error:
            self.ledger.outage(type(error).__name__, began)
            raise _Unanswered from None
        self.ledger.check_markers(self.tenant, response.text)
        # A slow call turns into a stream, whose status is sent before its outcome is known.
        reply = response.text.rpartition("\ndata:")[2]
        if response.status_code == 503 or "cannot use its control database" in reply:
            self.ledger.outage("503", began)
            raise _Unanswered
        self.ledger.answered[response.headers.get("x-request-id", "none")] = self.tenant
        result = orjson.loads(reply).get("result") if response.is_success and f"call#{number}" in reply else None
        blocks = result and (result.get("content") or result.get("contents"))
        text: str = blocks[0]["text"] if blocks else reply
        name = request.params["name"] if request.method == "tools/call" else request.method
        if result and not result.get("isError") and all(part in text for part in expected):
            self.ledger.succeeded[name] += 1
            return text
        if code := next((code for code in _OUTAGES if code in text), None):
            self.ledger.outage(code, began)
        else:
            self.ledger.wrong.append(f"{name} answered {response.status_code}: {text[:300]}")
        raise _Unanswered
