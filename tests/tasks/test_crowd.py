import asyncio
import json
import random

import uvloop

from app.features.tasks import receipts
from app.store import signing_keys
from tests.support.client import message
from tests.support.tools import run

WORKERS, TASKS = 50, 5000


class Worker:
    """Speaks bare HTTP on one connection, since a full client would cost more CPU than the gateways."""

    def __init__(self, gateways, token, number):
        self.ports, self.token, self.stream = [each.port for each in gateways], token, None
        self.random = random.Random(number)

    async def call(self, tool, **arguments):
        body = json.dumps(message("tools/call", name=tool, arguments=arguments))
        head = (
            f"POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {self.token}\r\naccept: application/json"
        )
        while True:
            try:
                self.stream = self.stream or await asyncio.open_connection("127.0.0.1", self.random.choice(self.ports))
                reader, writer = self.stream
                writer.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
                size = int((await reader.readuntil(b"\r\n\r\n")).split(b"content-length: ")[1].split()[0])
                if result := json.loads(await reader.readexactly(size)).get("result"):
                    return json.loads(result["content"][0]["text"])
            except (OSError, EOFError, RuntimeError):
                self.hang_up()

    def hang_up(self):
        if self.stream:
            self.stream[1].close()
        self.stream = None


def test_fifty_workers_finish_every_task_once_while_some_stall_and_a_replica_dies(own_deployment):
    gateways, control = [own_deployment.serve(GATEPOST_LOG_LEVEL="warning") for _ in range(2)], own_deployment.control
    tenant = own_deployment.tenant()
    tenant.set(tasks=True)
    own_deployment.database.execute(
        f"""insert into task (tenant_id, id, title, description, priority, waiting_on, created_by)
            select '{tenant.id}', 'task_' || n, 'Task', '', n % 3, 0, 'test' from generate_series(1, {TASKS}) n"""
    )
    workers = [Worker(gateways, tenant.caller(f"worker {n % 5}").token, n) for n in range(WORKERS)]
    given, stalled, fenced = {}, set(), []

    async def skip_time(condition):
        sql = f"update task set expires_at = now() where status = 'leased' and {condition}"
        await asyncio.to_thread(run, control.fetch(sql))

    async def work(worker):
        while "lease" in (claimed := await worker.call("claim_task")):
            task_id = claimed["task_id"]
            if stalls := worker.random.random() < 0.02 and task_id not in stalled:
                stalled.add(task_id)
                await skip_time(f"id = '{task_id}'")
            result = await worker.call("complete_task", task_id=task_id, lease=claimed["lease"], summary="Done")
            if stalls:
                fenced.append(result["error"])
                continue
            assert given.setdefault(task_id, result["receipt"]) == result["receipt"]
            if len(given) == TASKS // 3:
                gateways[0].kill()
        worker.hang_up()

    async def crowd():
        await asyncio.gather(*map(work, workers))
        # Claims whose answer died with the replica.
        await skip_time("true")
        await asyncio.gather(*map(work, workers))

    uvloop.run(crowd())
    assert set(fenced) == {"lease_lost"}
    assert sorted(own_deployment.database.fetch("select task_id, jws from receipt")) == sorted(given.items())
    chain = run(receipts.check_chain(control, tenant.id, run(signing_keys.published(control))))
    assert (chain.length, chain.problems) == (TASKS, [])
