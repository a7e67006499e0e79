"""The neighbour: another tenant's queries, from a process of its own so that the sender cannot slow it."""

import http.client
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from multiprocessing.connection import Connection

from bench.client import tool
from bench.neighbours.sender import encoded

_PAUSE_SECONDS = 0.005
_TIMEOUT_SECONDS = 10


@contextmanager
def neighbour(port: int, token: str) -> Iterator[list[float]]:
    """Once the block ends, the list has each call's seconds. One that failed counts as infinite."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_call, args=(port, token, theirs), daemon=True)
    process.start()
    ours.recv()
    seconds: list[float] = []
    try:
        yield seconds
    finally:
        ours.send("stop")
        seconds += ours.recv()
        process.join()


def _statements() -> Iterator[str]:
    """In turn, one that is checked on the event loop, and a new one of about 1,500 characters that needs a worker."""
    for number in count():
        yield "select 1"
        cases = " ".join(f"when {number + n} then 'the label of status number {n}'" for n in range(34))
        yield f"select 1 where case {number} {cases} end is not null"


def _call(port: int, token: str, parent: Connection) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=_TIMEOUT_SECONDS)
    statements = _statements()

    def timed() -> float:
        body = encoded(tool("query", statement=next(statements)))
        started = time.perf_counter()
        try:
            connection.request("POST", "/mcp", body, {"authorization": f"Bearer {token}"})
            is_right = b"[[1]]" in connection.getresponse().read()
        except (OSError, http.client.HTTPException):
            connection.close()
            is_right = False
        return time.perf_counter() - started if is_right else float("inf")

    timed()
    parent.send("ready")
    seconds = [timed()]
    while not parent.poll(_PAUSE_SECONDS):
        seconds.append(timed())
    parent.send(seconds)
