"""The connection dies just before, or just after, PostgreSQL receives COMMIT."""

import asyncio
from dataclasses import replace

import pytest

from tests.support.tools import run
from tests.support.writable import writable_tenant

INSERT = "insert into notes values (1)"


class CommitCutter:
    def __init__(self, *, delivers, stays_down=False):
        self.delivers = delivers
        self.stays_down = stays_down
        self.is_down = False

    def __call__(self, login):
        self.port = login.port
        self.server = run(asyncio.start_server(self._relay, "127.0.0.1", 0))
        return replace(login, port=self.server.sockets[0].getsockname()[1])

    async def _relay(self, client_in, client_out):
        server_in, server_out = await asyncio.open_connection("127.0.0.1", self.port)

        async def downstream():
            while data := await server_in.read(65536):
                client_out.write(data)
            client_out.close()

        replies = asyncio.create_task(downstream())
        while not self.is_down and (data := await client_in.read(65536)):
            if b"\0commit\0" in data:
                replies.cancel()
                self.is_down = self.stays_down
                server_out.write(data if self.delivers else b"")
                break
            server_out.write(data)
        replies.cancel()
        client_out.close()
        server_out.close()


@pytest.fixture
def confirmed(deployment):
    cutters = []

    def set_up(cutter):
        cutters.append(cutter)
        tenant = writable_tenant(deployment, "create table notes (id int)", through=cutter)
        writer = tenant.caller(role="writer")
        confirm = writer.call("execute", statement=INSERT)["confirm"]
        return lambda: writer.attempt("execute", statement=INSERT, confirm=confirm), tenant.database

    yield set_up
    for cutter in cutters:
        cutter.server.get_loop().call_soon_threadsafe(cutter.server.close)


def test_a_commit_that_arrived_is_reported_as_committed(confirmed):
    repeat, database = confirmed(CommitCutter(delivers=True))
    assert repeat() == repeat() == {"rows_affected": 1, "committed": True}
    assert database.value("select count(*) from notes") == 1


def test_a_commit_that_never_arrived_is_not_run_again(confirmed):
    repeat, database = confirmed(CommitCutter(delivers=False))
    assert "rolled back" in repeat()["message"]
    assert "rolled back" in repeat()["message"]
    assert database.value("select count(*) from notes") == 0


def test_the_outcome_is_unknown_until_the_database_is_back(confirmed):
    cutter = CommitCutter(delivers=True, stays_down=True)
    repeat, database = confirmed(cutter)
    assert repeat()["error"] == "outcome_unknown"
    cutter.is_down = False
    assert repeat()["committed"]
    assert database.value("select count(*) from notes") == 1
