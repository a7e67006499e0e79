"""A read: one round trip, in a read-only transaction that always rolls back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from app.aio.budget import wait_for_room
from app.core.model import Caller
from app.postgres import transaction
from app.postgres.driver.connection import Connection, Step
from app.postgres.driver.wire import Reply, ResultLimit
from app.postgres.guard.parameters import check_parameters, is_generic_plan
from app.postgres.guard.parser import Statement
from app.postgres.guard.policy import Rules, Verdict
from app.postgres.results import Table
from app.postgres.source import Source

# A row on the wire is at most three times the size of its JSON.
WIRE_BYTES_PER_JSON_BYTE = 3
MAX_WIRE_BYTES = 16_000_000
_WRAPPER = "select * from ("
# A prepared statement keeps its parameters' and columns' types, so ALTER TABLE can fail it with any of these classes.
_STALE_PLAN = ("0A", "22", "26", "42")


class Read(NamedTuple):
    statement: Statement
    values: Sequence[Any]
    max_rows: int
    rules: Rules | None = None
    reuse: bool = False
    """Keep it prepared, because it will come again."""


async def read(source: Source, caller: Caller, request: Read) -> Table:
    """Up to one row more than `max_rows`, so that `Table.render` can tell whether there were more."""
    check_parameters(request.statement, request.values)
    reply, verdict = await source.use(lambda connection: _run(source, connection, caller, request))
    table = await source.table(reply)
    table.extra |= verdict.notices
    return table


def result_limit(source: Source, rows: int, *, read_to_end: bool = False) -> ResultLimit:
    size = source.tenant.limits.max_result_bytes * WIRE_BYTES_PER_JSON_BYTE
    return ResultLimit(rows, min(size, MAX_WIRE_BYTES), read_to_end)


async def _run(source: Source, connection: Connection, caller: Caller, request: Read) -> tuple[Reply, Verdict]:
    await wait_for_room()  # Results may have piled up unread while this waited for its connection.
    statement, wanted = request.statement, request.max_rows + 1
    verdict = await source.judge(connection, statement, request.rules or source.rules)
    values = await transaction.encode_parameters(source, connection, statement, request.values)
    sql, offset = _limited(statement, wanted)
    cleanup = transaction.DISCARD if verdict.may_leave_state else transaction.UNLOCK
    opening = await transaction.opening(source, connection, caller, transaction.BEGIN_READ)
    step = Step(sql, values, reuse=request.reuse, is_wanted=True, is_reformatted=True)
    ending, limit = [transaction.ROLLBACK, cleanup], result_limit(source, wanted)
    if verdict.may_leave_state and connection.is_dedicated:
        connection.retire_after_use = True

    while True:
        was_prepared = connection.has_prepared(sql)
        if is_generic_plan(statement):
            await connection.run(*opening, timeout=source.deadline)
            reply = await connection.run_unbound(sql, source.deadline, limit)
        else:
            reply = await connection.exchange([*opening, step, *ending], source.deadline, limit)
        if connection.status is not None and (reply.error or connection.status != b"I"):
            await connection.exchange(ending, source.deadline)
        if reply.error is None:
            return reply, verdict
        has_started = reply.description is not None
        if has_started or not was_prepared or not reply.error.sqlstate.startswith(_STALE_PLAN):
            raise source.failure(reply, offset)


def _limited(statement: Statement, rows: int) -> tuple[str, int]:
    """The SQL with a LIMIT, and how far that moved its text.

    Fetching only so many rows from a portal would do the same, but it turns parallel workers off.
    """
    if statement.kind != "SelectStmt":
        return statement.sql, 0
    limit = statement.tree.get("limitCount")
    if limit is None:
        return f"{statement.sql}\nlimit {rows}", 0
    own = limit.get("A_Const", {}).get("ival", {}).get("ival", rows + 1)
    if own <= rows and statement.tree["limitOption"] == "LIMIT_OPTION_COUNT":
        return statement.sql, 0
    return f"{_WRAPPER}{statement.sql}\n) limited limit {rows}", len(_WRAPPER)
