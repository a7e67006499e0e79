"""What a claim costs in a short queue and in a long one. Run with `python -m bench.claims`.

A claim uses up its task, so this does not fit wrk's endless repeats: each round claims a few and puts them back.
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx2

from bench import postgres
from bench.client import MODERN, Call, Client, tool
from bench.postgres import CONTROL
from bench.process import BenchError, as_program
from bench.servers.base import Site
from bench.servers.gatepost import TENANT, Gatepost

_ROUNDS, _CLAIMS_A_ROUND = 10, 50
_PUT_BACK = """update task set status = 'open', holder = null, lease_digest = null, expires_at = null
               where status = 'leased'"""


class Queue:
    """On a server of its own, so that the short queue does not share the long one's indexes."""

    def __init__(self, stack: ExitStack, finished: int, waiting: int) -> None:
        self.title = f"{finished:,} finished and {waiting:,} waiting"
        self.milliseconds: list[float] = []
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gatepost-bench-", dir="/var/tmp")))
        self._postgres = stack.enter_context(postgres.start(folder))
        gatepost = Gatepost(Site(folder, self._postgres, stack, workers=1))
        gatepost.cli("tenant", "set", TENANT, "--tasks", "on")
        # Half of the waiting tasks are blocked or somebody else's, and those outrank the rest.
        self._postgres.sql(
            CONTROL,
            f"""insert into task (tenant_id, id, title, description, created_by, status, priority, waiting_on, assignee)
                select id, 'task_' || left(md5(n::text), 12), 'Task ' || n, '', 'bench',
                       case when n > 0 then 'open' else 'done' end,
                       n % 4, (n % 4 = 3)::integer, case when n % 4 = 2 then 'other' end
                from tenant, generate_series(1 - {finished}, {waiting}) n;
                vacuum analyze; checkpoint""",
        )
        self._http = stack.enter_context(httpx2.Client(base_url=gatepost.url, trust_env=False))
        self._headers, self._body = Client(gatepost.url, MODERN).encode(Call(gatepost.token, tool("claim_task")))

    def play_round(self) -> list[float]:
        times = [self._claim() for _ in range(_CLAIMS_A_ROUND)]
        if self._postgres.sql(CONTROL, f"{_PUT_BACK} returning priority").split().count("1") < _CLAIMS_A_ROUND / 2:
            raise BenchError("The claims passed over better tasks.")
        return times

    def _claim(self) -> float:
        start = time.perf_counter()
        answer = self._http.post("", headers=self._headers, content=self._body).text
        if "expires_at" not in answer:
            raise BenchError(f"A claim was answered with: {answer[:500]}")
        return (time.perf_counter() - start) * 1000


def main() -> None:
    with ExitStack() as stack:
        queues = Queue(stack, finished=0, waiting=100), Queue(stack, finished=1_000_000, waiting=100_000)
        for queue in queues:
            queue.play_round()  # To warm up.
        for queue in queues * _ROUNDS:
            queue.milliseconds += queue.play_round()
    for queue in queues:
        print(f"{queue.title}: {median(queue.milliseconds):.2f} ms a claim, at the median")
    short, long = (median(queue.milliseconds) for queue in queues)
    print(f"Ratio: {long / short:.2f}x (target: under 2x)")


if __name__ == "__main__":
    with as_program():
        main()
