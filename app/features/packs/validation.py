"""Tries a pack against one tenant: its other names, and its real database. No statement is run."""

from collections.abc import Iterator
from typing import NamedTuple

from app.core.errors import Code, Failure, invalid
from app.core.model import Tenant
from app.core.spec import Problem
from app.core.text import counted
from app.features.packs.definition import Pack, ResourceSpec, ToolSpec
from app.features.packs.file import PackFile, Sql, public_name
from app.features.packs.statements import PackTarget, guarded, guarded_anywhere
from app.postgres import transaction
from app.postgres.driver import wire
from app.postgres.driver.connection import Connection, Step
from app.postgres.driver.errors import statement_failed
from app.postgres.driver.pools import Pools
from app.postgres.guard.read_guard import DATA_CHANGES
from app.postgres.guard.write_guard import write_rules
from app.postgres.source import Source, Sources

_ABSENT = frozenset({"42P01", "42883", "3F000"})
_NOT_PERMITTED = "42501"
_TYPES = """select json_build_array(typcategory, format_type(oid, null))
            from unnest($1::oid[]) with ordinality as wanted(oid, n) join pg_type using (oid) order by n"""
# PostgreSQL's type categories that can take each declared type. A string can spell anything but a list.
_CATEGORIES = {"integer": "NSPU", "number": "NSPU", "boolean": "BSP", "date": "DSP", "list": "A"}
_WRITTEN_AS_JSON_LISTS = frozenset({"vector", "halfvec"})


class Validation(NamedTuple):
    pack: Pack
    """Without the optional tools that this database cannot serve."""
    notes: list[str]


async def validate_pack(file: PackFile, tenant: Tenant) -> Validation:
    pools = Pools(2)
    target = PackTarget.of(file.pack, tenant, Sources(pools))
    source = target.sources.get(tenant, target.database.name)
    problems, notes, left_out = list(_clashes(file.pack, tenant)), [], set()
    try:
        for sql in file.statements():
            name = sql.owner.name
            try:
                if await _prepare(sql, target, source) and not tenant.can_write(target.database):
                    notes.append(f"{name} writes, so it is hidden until {tenant.name} has a write URL and writes on.")
            except Failure as failure:
                if failure.code in {Code.DATABASE_UNAVAILABLE, Code.FORBIDDEN}:
                    raise
                if (
                    isinstance(sql.owner, ToolSpec)
                    and sql.owner.optional
                    and failure.details.get("sqlstate") in _ABSENT
                ):
                    left_out.add(name)
                    notes.append(f"{name} is left out for {tenant.name}: {failure.message}.")
                else:
                    problems.append(sql.problem(failure))
    finally:
        await pools.close_idle(0)
    if problems:
        raise file.refusal(problems, tenant.name)
    tools = [tool for tool in file.pack.tools if tool.name not in left_out]
    return Validation(file.pack.model_copy(update={"tools": tools}), notes)


def _clashes(pack: Pack, tenant: Tenant) -> Iterator[Problem]:
    others = [other for other in map(Pack.model_validate_json, tenant.packs) if other.name != pack.name]
    owners = {public_name(*entry): other.name for other in others for entry in other.entries()}
    for place, entry in pack.entries():
        if (name := public_name(place, entry)) in owners:
            yield Problem(place, f"{tenant.name}'s pack {owners[name]} already has {name[1]}. Rename it.")


async def _prepare(sql: Sql, target: PackTarget, source: Source) -> bool:
    """Returns whether the statement writes."""
    writes = guarded_anywhere(sql.text).kind in DATA_CHANGES
    on_write_role = writes and bool(target.database.write_url)
    statement = guarded(sql.text, await source.dialect_for(sql.text, writes=on_write_role))
    rules = write_rules(target.rules) if writes else target.rules

    async def prepare(connection: Connection) -> list[int]:
        try:
            await source.judge(connection, statement, rules, writes=on_write_role)
        except Failure as refused:
            if refused.code is Code.READ_ONLY:
                refused.hint = "If it is safe, name it under `allow` at the top of the pack."
            raise
        described = await connection.describe(statement.sql, source.deadline)
        if described.error:
            raise statement_failed(described)
        _check_columns(sql, [column.name for column in wire.columns(described.description or b"")])
        if statement.kind == "SelectStmt" or on_write_role:
            # Preparing does not check privileges. Planning does.
            explain = Step(f"explain {statement.sql}", [None] * len(sql.parameters))
            planned = await connection.exchange([transaction.BEGIN_READ, *connection.pinned, explain], source.deadline)
            await connection.exchange([transaction.ROLLBACK], source.deadline)
            if planned.error and planned.error.sqlstate == _NOT_PERMITTED:
                raise invalid(planned.error.message, "Grant it to the database's role. `gatepost db check` names that.")
        return list(described.parameter_types)

    types = await source.fetch_json(_TYPES, await source.use(prepare, writes=on_write_role))
    for number, (parameter, (category, type_name)) in enumerate(zip(sql.parameters, types, strict=True), 1):
        fitting = _types_that_fit(category, type_name)
        if parameter.type not in fitting:
            raise invalid(
                f"{parameter.name} is declared as {parameter.type}, and the statement uses ${number} as {type_name}",
                f"Declare it as {' or '.join(fitting)}, or check the order of the parameters.",
            )
    return writes


def _types_that_fit(category: str, type_name: str) -> list[str]:
    if type_name in {"json", "jsonb"}:
        return ["string", *_CATEGORIES]
    if category == "A":
        return ["list"]
    if type_name.rpartition(".")[2] in _WRITTEN_AS_JSON_LISTS:
        return ["list", "string"]
    return ["string", *(declared for declared, categories in _CATEGORIES.items() if category in categories)]


def _check_columns(sql: Sql, names: list[str]) -> None:
    owner, key = sql.owner, sql.place[-1]
    if key == "listing" and len(names) != len(owner.parameters):
        columns, variables = counted(len(names), "column"), counted(len(owner.parameters), "variable")
        message = f"the listing has {columns}, and the URI has {variables}"
        raise invalid(message, "Select one column for each parameter, in their order.")
    stays_a_table = key == "statement" and (
        isinstance(owner, ToolSpec) or (isinstance(owner, ResourceSpec) and not owner.template)
    )
    if not stays_a_table and len(set(names)) < len(names):
        raise invalid(f"two columns are named {max(names, key=names.count)}", "Rename one with AS.")
