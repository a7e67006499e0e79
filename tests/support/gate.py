"""A query, or a process, that hangs for exactly as long as a test wants."""

import os
import signal
from contextlib import contextmanager, suppress

import asyncpg

from tests.support.tools import eventually, run

SCRIPT = "create table gate as select 1 as id"
STATEMENT = "select id from gate"


class Gate:
    """Inside the block, STATEMENT waits on a lock in this database, which SCRIPT made."""

    def __init__(self, database):
        self._database = database

    def __enter__(self):
        self._holder = run(asyncpg.connect(self._database.url))
        run(self._holder.execute("begin; lock table gate"))
        return self

    def __exit__(self, *_):
        self.open()

    def open(self):
        run(self._holder.close())

    @property
    def waiting(self):
        return run(
            self._holder.fetchval(
                """select count(*) from pg_locks join pg_database d on d.oid = database
                   where not granted and datname = current_database()"""
            )
        )

    def wait_for(self, queries):
        eventually(lambda: self.waiting == queries, 20)


@contextmanager
def frozen(*pids):
    """Their sockets stay open and nothing answers, as when a machine hangs."""
    _signal(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(pids, signal.SIGCONT)


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
