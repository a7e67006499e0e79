"""The connection dies around COMMIT."""

from contextlib import ExitStack

import pytest

from tests.support.relay import relayed
from tests.support.writable import writable_tenant

INSERT = "insert into notes values (1)"


class Cut:
    """Cuts the first connection that carries `marker`, once it is armed."""

    def __init__(self, marker, *, stays_down=False):
        self.marker = marker
        self.stays_down = stays_down
        self.is_armed = self.is_down = False

    def __call__(self, data):
        if self.is_armed and self.marker in data:
            self.is_armed, self.is_down = False, self.stays_down
            return None
        return None if self.is_down else data


@pytest.fixture
def confirmed(deployment):
    def set_up(**direction):
        tenant = writable_tenant(
            deployment,
            "create table notes (id int)",
            through=lambda login: stack.enter_context(relayed(login, **direction)),
        )
        writer = tenant.caller(role="writer")
        confirm = writer.call("execute", statement=INSERT)["confirm"]
        [cut] = direction.values()
        cut.is_armed = True
        return lambda: writer.attempt("execute", statement=INSERT, confirm=confirm), tenant.database

    with ExitStack() as stack:
        yield set_up


def test_a_write_that_started_and_was_cut_off_is_not_run_again(confirmed):
    repeat, database = confirmed(downstream=Cut(b"INSERT 0 1\0"))
    assert "rolled back" in repeat()["message"]
    assert "rolled back" in repeat()["message"]
    assert database.value("select count(*) from notes") == 0


def test_a_lost_answer_still_makes_one_write(confirmed):
    repeat, database = confirmed(downstream=(cut := Cut(b"COMMIT\0")))
    assert repeat() == repeat() == {"rows_affected": 1, "committed": True}
    assert not cut.is_armed
    assert database.value("select count(*) from notes") == 1


def test_a_commit_that_never_arrived_is_not_run_again(confirmed):
    repeat, database = confirmed(upstream=Cut(b"\0commit\0"))
    assert "rolled back" in repeat()["message"]
    assert "rolled back" in repeat()["message"]
    assert database.value("select count(*) from notes") == 0


def test_the_outcome_is_unknown_until_the_database_is_back(confirmed):
    repeat, database = confirmed(downstream=(cut := Cut(b"COMMIT\0", stays_down=True)))
    assert repeat()["error"] == "outcome_unknown"
    cut.is_down = False
    assert repeat()["committed"]
    assert database.value("select count(*) from notes") == 1
