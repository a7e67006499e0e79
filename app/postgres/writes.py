"""One statement on the write role, as a Change that the pipeline previews and commits."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import orjson

from app.core.call import Call
from app.core.change import BeforeCommit, Change, CommitInterrupted, CommitStatus
from app.core.codec import Json, dumps
from app.core.errors import Code, Failure
from app.core.text import counted
from app.postgres import transaction
from app.postgres.driver.connection import Connection, Step
from app.postgres.driver.errors import ConnectionLost
from app.postgres.driver.wire import Reply
from app.postgres.guard.parameters import check_parameters
from app.postgres.guard.parser import Statement
from app.postgres.guard.policy import Rules
from app.postgres.guard.read_guard import DATA_CHANGES
from app.postgres.guard.write_guard import VIEW_OPTIONS, check_view_replacement, write_rules
from app.postgres.reads import result_limit
from app.postgres.source import Source

T = TypeVar("T")

RETURNED_ROWS = 100
_FRAME_BYTES = 350
_UNCOUNTED = frozenset({"TruncateStmt", "DropStmt", "AlterTableStmt"})
_UNCOUNTED_NOTICE = "The row count leaves out any data that this removes or rewrites."
_EXPLAIN = "explain "
_BEGIN = Step("begin read write")
_BRIEF_LOCKS = Step(
    "select set_config('lock_timeout', '2s', true), set_config('idle_in_transaction_session_timeout', '15s', true)"
)
_CHECK_DEFERRED = Step("set constraints all immediate")
_END = (transaction.ROLLBACK, transaction.DISCARD)
# After a crash, a transaction id that never reached the log is given out again. A crash also resets the
# statistics, so an unchanged epoch shows that the id still means our transaction.
_EPOCH = """concat_ws('/', extract(epoch from pg_postmaster_start_time()),
    (select extract(epoch from stats_reset) from pg_stat_bgwriter))"""
_MARKER = f"select to_json(pg_current_xact_id() || ' ' || {_EPOCH})"
_STATUS = f"select json_build_array(pg_xact_status($1::xid8), {_EPOCH})"


class SqlChange(Change):
    def __init__(
        self, call: Call, source: Source, statement: Statement, values: Sequence[Any], rules: Rules | None = None
    ) -> None:
        database = source.database
        if not source.tenant.can_write(database):
            raise Failure(Code.FORBIDDEN, f"Database {database.name} takes no writes.", "Name one that does.")
        check_parameters(statement, values)
        self._call = call
        self._source = source
        self._statement = statement
        self._values = values
        self._notices: Json = {}
        self._rules = write_rules(rules or source.rules)
        self.identity = [database.name, database.write_url, statement.sql.strip(), values]
        self.needs_approval = source.tenant.writes == "approve"
        self._uncounted = [_UNCOUNTED_NOTICE] if statement.kind in _UNCOUNTED else []

    @cached_property
    def summary(self) -> str:  # type: ignore[override]
        values = (f"${number} = {dumps(value)}" for number, value in enumerate(self._values, 1))
        return "\n".join(
            [f"In database {self._source.database.name}:", self._statement.sql.strip(), *values, *self._uncounted]
        )

    async def plan(self) -> str:
        async def explain(connection: Connection) -> str:
            *opening, step = await self._steps(connection, transaction.BEGIN_READ)
            if self._statement.kind not in DATA_CHANGES:
                return ""
            steps = [*opening, step._replace(sql=_EXPLAIN + step.sql, is_reformatted=False), *_END]
            reply = await self._exchange(connection, steps, offset=len(_EXPLAIN))
            return "\n".join(line for (line,) in (await self._source.table(reply, connection)).rows)

        return await self._use(explain)

    async def preview(self) -> Json:
        async def run_and_roll_back(connection: Connection) -> Reply:
            return await self._exchange(connection, [*await self._steps(connection, _BEGIN), _CHECK_DEFERRED, *_END])

        return await self._result(await self._use(run_and_roll_back))

    async def commit(self, expected_rows: int, before_commit: BeforeCommit) -> Json:
        async def run_and_commit(connection: Connection) -> Json:
            steps = [*await self._steps(connection, _BEGIN), _CHECK_DEFERRED]
            try:
                return await commit_if_as_previewed(connection, await self._exchange(connection, steps))
            except ConnectionLost as lost:
                if lost.was_idle:
                    raise
                # Somebody may have stopped it on purpose, so no repeat of this confirmation may start it again.
                hint = "Ask the person whether to try again. That takes a new preview: call without `confirm`."
                raise Failure(Code.CONFIRMATION_INVALID, f"{lost.message} The write was rolled back.", hint) from None

        async def commit_if_as_previewed(connection: Connection, reply: Reply) -> Json:
            result = await self._result(reply, connection)
            if result["rows_affected"] != expected_rows:
                await connection.exchange(_END, self._source.deadline)
                raise Failure(
                    Code.CONFIRMATION_INVALID,
                    f"It now affects {counted(result['rows_affected'], 'row')}, "
                    f"and the preview showed {expected_rows}. It was rolled back.",
                    "Call again without `confirm` for a new preview.",
                )
            [marker] = await connection.fetch_json(_MARKER, timeout=self._source.deadline)
            await before_commit(marker, result)
            await self._send_commit(connection)
            return result

        try:
            return await self._use(run_and_commit)
        finally:
            if self._statement.kind not in DATA_CHANGES:
                self._source.catalog.expire()
                self._source.forget_names()

    async def commit_status(self, marker: str) -> CommitStatus:
        transaction_id, _, epoch = marker.partition(" ")
        try:
            [(status, epoch_now)] = await self._source.use(
                lambda connection: connection.fetch_json(_STATUS, [transaction_id], timeout=self._source.deadline),
                writes=True,
            )
        except Failure:
            return "undecided"
        if status == "aborted":
            return "aborted"
        return "committed" if status == "committed" and epoch_now == epoch else "undecided"

    def _use(self, work: Callable[[Connection], Awaitable[T]]) -> Awaitable[T]:
        return self._call.with_progress(self._source.use(work, writes=True))

    async def _steps(self, connection: Connection, begin: Step) -> list[Step]:
        source = self._source
        self._notices = (await source.judge(connection, self._statement, self._rules, writes=True)).notices
        values = await transaction.encode_parameters(source, connection, self._statement, self._values)
        opening = await transaction.opening(source, connection, self._call.caller, begin)
        tree = self._statement.tree
        if self._statement.kind == "ViewStmt" and tree.get("replace"):
            view = tree["view"].get("schemaname"), tree["view"]["relname"]
            for options in await connection.fetch_json(VIEW_OPTIONS, view, timeout=source.deadline):
                check_view_replacement(self._statement, options)
        step = Step(self._statement.sql, values, is_wanted=True, is_reformatted="returningClause" in tree)
        return [*opening, _BRIEF_LOCKS, step]

    async def _exchange(self, connection: Connection, steps: Sequence[Step], offset: int = 0) -> Reply:
        limit = result_limit(self._source, RETURNED_ROWS + 1, read_to_end=True)
        reply = await connection.exchange(steps, self._source.deadline, limit)
        if reply.error:
            await connection.exchange(_END, self._source.deadline)
            raise self._source.failure(reply, offset)
        return reply

    async def _send_commit(self, connection: Connection) -> None:
        steps = [Step("commit", is_wanted=True), transaction.DISCARD]
        try:
            reply = await connection.exchange(steps, self._source.deadline)
        except Failure:
            raise CommitInterrupted from None
        if reply.error:
            connection.retire_after_use = True
            if reply.tag != "COMMIT":
                raise self._source.failure(reply)

    async def _result(self, reply: Reply, connection: Connection | None = None) -> Json:
        count = reply.tag.rpartition(" ")[2]
        result: Json = {"rows_affected": int(count) if count.isdigit() else 0}
        if self._statement.kind in _UNCOUNTED:
            result["notice"] = _UNCOUNTED_NOTICE
        elif not result["rows_affected"]:
            result |= self._notices
        if reply.description:
            limits, table = self._source.tenant.limits, await self._source.table(reply, connection)
            room = limits.max_result_bytes - _FRAME_BYTES - len(orjson.dumps(result))
            text = await table.render(min(RETURNED_ROWS, limits.max_rows), room)
            result |= orjson.loads(text)
        return result
