"""Adds the real names to an error about a wrong one, so that the next try is right."""

import asyncio
import re
from collections.abc import Awaitable
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from app.aio.background import detach
from app.core.errors import Failure
from app.features.sql.search import nearest
from app.postgres.catalog.snapshot import Snapshot, normalize_name
from app.postgres.guard.parser import Statement
from app.postgres.source import Source

T = TypeVar("T")

_UNKNOWN_TABLE, _UNKNOWN_COLUMN, _DENIED = "42P01", "42703", "42501"
_IDENTIFIER = r'(?:"(?:[^"]|"")+"|[\w$]+)'
_DOTTED_NAME = re.compile(rf"{_IDENTIFIER}(?:\s*\.\s*{_IDENTIFIER})*")
_MAX_COLUMNS_SHOWN = 60
_MAX_TABLES = 30
_OTHER_DATABASE_SECONDS = 2


async def with_name_hints(source: Source, statement: Statement, work: Awaitable[T]) -> T:
    try:
        return await work
    except Failure as failure:
        await _add_real_names(failure, source, statement)
        raise


async def in_other_database(source: Source, table: str) -> str | None:
    """Advice, if another of the tenant's databases has the table. One that is down or slow is passed over."""

    async def advice(other: Source) -> str | None:
        with suppress(Failure):
            snapshot = await other.catalog.snapshot()
            for relation in await snapshot.compute(lambda: snapshot.named(table)):
                name = other.database.name
                return f'{relation.sql_name} is in your database {name}: call again with database="{name}".'
        return None

    searches = [detach(advice(other)) for other in source.others()]
    if searches:
        await asyncio.wait(searches, timeout=_OTHER_DATABASE_SECONDS)
    return next((each.result() for each in searches if each.done() and each.result()), None)


async def _add_real_names(failure: Failure, source: Source, statement: Statement) -> None:
    sqlstate = failure.details.get("sqlstate")
    may_read_withheld_column = sqlstate == _DENIED and statement.kind == "SelectStmt"
    if sqlstate not in {_UNKNOWN_TABLE, _UNKNOWN_COLUMN} and not may_read_withheld_column:
        return
    snapshot = await source.catalog.snapshot()
    # The message's wording depends on the server's locale. Its position does not.
    position = failure.details.get("position")
    match = _DOTTED_NAME.match(statement.sql, position - 1) if position else None
    wrong = match[0] if match else ""
    if not wrong and sqlstate == _UNKNOWN_TABLE and (quoted := re.search('"(.*)"', failure.message)):
        wrong = quoted[1]
    is_table = any(normalize_name(str(name)) == normalize_name(wrong) for name in statement.relations)
    if sqlstate != _UNKNOWN_TABLE:
        advice = await snapshot.compute(lambda: _about_columns(snapshot, statement, wrong, failure.hint))
    elif wrong and not is_table:
        advice = "Qualify a column with a name or an alias from the FROM clause."
    elif elsewhere := await in_other_database(source, wrong):
        failure.hint, advice = "", elsewhere
    else:
        names = await snapshot.compute(lambda: nearest(wrong, snapshot.names.values()))
        advice = f"Nearest tables: {', '.join(names)}." if names else "describe_schema lists the tables."
    failure.hint = f"{failure.hint} {advice}".strip()


def _about_columns(snapshot: Snapshot, statement: Statement, wrong: str, hint: str) -> str:
    used = {each.oid: each for name in islice(statement.relations, _MAX_TABLES) for each in snapshot.named(str(name))}
    columns = [f"{each.sql_name}.{column.name}" for each in used.values() for column in each.attributes.values()]
    if wrong and (names := nearest(wrong, columns)):
        # PostgreSQL's own hint may have named them.
        return "" if all(f'"{name}"' in hint for name in names) else f"Nearest columns: {', '.join(names)}."
    return f"Columns that you can read: {', '.join(columns[:_MAX_COLUMNS_SHOWN])}." if columns else ""
