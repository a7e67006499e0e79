"""The steps that open and end a caller's transaction, for reads and writes alike."""

from collections.abc import Sequence
from typing import Any

import orjson

from app.aio.budget import offload_if
from app.core.codec import LARGE_BYTES
from app.core.model import Caller
from app.postgres import identity
from app.postgres.driver.connection import Connection, Step, set_config
from app.postgres.driver.errors import statement_failed
from app.postgres.driver.values import encode_parameter
from app.postgres.guard.parser import Statement
from app.postgres.source import Source

BEGIN_READ = Step("begin read only", reuse=True)
ROLLBACK = Step("rollback", reuse=True)
# A tenant's own view or function can take a lock that outlives the rollback.
UNLOCK = Step("select pg_catalog.pg_advisory_unlock_all()", reuse=True)
DISCARD = Step("discard all")
_MANY_VALUES = 500
_SET_TWO = set_config(2, is_local=True)


async def opening(source: Source, connection: Connection, caller: Caller, begin: Step) -> list[Step]:
    settings = ("statement_timeout", source.timeout_setting, "application_name", f"gatepost {caller.actor}")
    steps = [begin, *connection.pinned, Step(_SET_TWO, settings, reuse=True)]
    if (key := source.database.identity_key) and await source.has_identity(connection):
        steps.append(Step(identity.ENTER, (caller.actor, identity.proof(key, caller.actor)), reuse=True))
    return steps


async def encode_parameters(
    source: Source, connection: Connection, statement: Statement, values: Sequence[Any]
) -> list[str | None]:
    if list not in map(type, values):
        return await offload_if(len(values) > _MANY_VALUES, lambda: list(map(encode_parameter, values)))
    # Only PostgreSQL knows whether a list is meant as an array or as JSON.
    described = await connection.describe(statement.sql, source.deadline)
    if described.error:
        raise statement_failed(described)
    forms = await source.list_forms(connection, described.parameter_types)
    is_large = len(orjson.dumps(values)) > LARGE_BYTES
    return await offload_if(is_large, lambda: [encode_parameter(*pair) for pair in zip(values, forms, strict=True)])
