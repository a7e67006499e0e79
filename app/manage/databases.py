"""A tenant's databases."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import partial
from uuid import UUID

from app.core.codec import Json
from app.core.errors import Code, Failure, invalid
from app.core.model import Database, Tenant
from app.core.names import check_name, fold
from app.core.text import some
from app.manage import tenants as manage_tenants
from app.manage.database_plan import could_name
from app.manage.operation import Manager, Operation, row_named
from app.manage.secrets import given_or_kept
from app.manage.specs import DatabaseChange, function_name
from app.postgres import identity
from app.postgres.provision import registration, rotation
from app.postgres.provision.reader import retire
from app.store import databases, packs, tenants
from app.store.control import Control


async def listing(manager: Manager, tenant: str | None) -> list[Json]:
    return await _listing(manager.control, await manager.tenant_or_all("operator", tenant))


async def check(manager: Manager, tenant: str, name: str) -> list[str]:
    """What its roles can reach."""
    database = (await manage_tenants.get(manager, tenant)).database(fold(name))
    return [line for report in await registration.check(database) for line in report.lines]


async def put(
    manager: Manager, tenant: str, name: str, spec: DatabaseChange, *, is_new: bool | None = None
) -> list[str]:
    """Tests it and stores it. Returns notes for the operator. `is_new` says what the caller takes it to be."""
    notes: list[str] = []
    async with _changing(manager, "change database", tenant, name) as operation:
        control, name = operation.control, check_name("database", name)
        owner = await tenants.get(control, tenant)
        old = owner.database(name) if operation.before or is_new is False else None
        if old and is_new:
            message = f"Tenant {owner.name} already has a database called {name}."
            raise invalid(message, "Choose another name, or remove that one first.").about("existing database")
        wanted = changed(old, name, spec)
        if touches_connection(spec):
            columns = {"hide": spec.hide, "unhide": spec.unhide}
            reports = await registration.save(control, owner, wanted, provision=spec.provision, **columns)
            notes += [line for report in reports for line in report.lines]
        if spec.allowed_functions is not None:
            await databases.set_allowed_functions(control, owner.id, name, wanted.allowed_functions)
        if spec.default and old != (default := next(iter(owner.databases), old)):
            await tenants.set_default_database(control, owner.id, name)
            if default and (moved := await packs.running_on(control, owner.id, None)):
                notes.append(
                    f"These packs name no database, so they move from {default.name} to {name}: {some(moved)}."
                )
        new = (await tenants.get(control, tenant)).database(name)
        # A name for a column that is no longer hidden must not pass for another's of that name.
        shown = set(old.hidden or ()) - set(new.hidden or ()) if old else set()
        given = [each for each in new.hidden_as if not any(could_name(each, column) for column in shown)]
        if spec.hide or shown:
            await databases.set_hidden_as(control, owner.id, name, [*given, *spec.hide])
        operation.action = "change database" if old else "add database"
        if old and (replaced := [key for key in ("url", "write_url") if getattr(old, key) != getattr(new, key)]):
            operation.also["secrets_changed"] = replaced
        if spec.provision:
            operation.also["provisioned"] = True
    # Only now is it certain that the old reader is no longer the stored one.
    return notes + (await retire(old, new) if old else [])


def touches_connection(spec: DatabaseChange) -> bool:
    """Any other change works while the database is down. Asking for none tests it and stores it again."""
    asked = spec.model_dump(exclude_defaults=True).keys()
    return not asked or bool(asked - {"allowed_functions", "default"})


def changed(old: Database | None, name: str, spec: DatabaseChange) -> Database:
    """With `provision`, its URL is still the admin's."""
    if spec.provision and not isinstance(spec.url, str):
        hint = f"Put it in {spec.url}." if spec.url else "Give it as the URL."
        raise invalid("Provisioning needs an admin's connection string, and none is kept.", hint).about("admin url")
    if not (url := given_or_kept(spec.url, old.url if old else None)):
        raise invalid(f"Database {name} has no URL.", "Give its connection string.")
    base = old or Database(name, url)
    functions = base.allowed_functions if spec.allowed_functions is None else spec.allowed_functions
    return replace(
        base,
        url=url,
        write_url=given_or_kept(spec.write_url, base.write_url) or None,
        schemas=base.schemas if spec.schemas is None else tuple(spec.schemas),
        allowed_functions=frozenset(functions),
    )


async def allow_function(manager: Manager, tenant: str, name: str, function: str, *, allowed: bool) -> None:
    async with _changing(manager, "change database", tenant, name) as operation:
        old = (await tenants.get(operation.control, tenant)).database(fold(name)).allowed_functions
        new = old | {function_name(function)} if allowed else old - {function_name(function)}
        await databases.set_allowed_functions(operation.control, operation.tenant_id, name, new)


async def identity_sql(manager: Manager, tenant: str, name: str) -> str:
    """It holds a secret key, so asking for it is recorded."""
    async with _changing(manager, "show identity sql", tenant, name) as operation:
        database = (await tenants.get(operation.control, tenant)).database(fold(name))
        roles = [report.role for report in await registration.check(database)]
        key = database.identity_key or identity.new_key()
        await databases.set_identity_key(operation.control, operation.tenant_id, database.name, key)
        operation.also["new_key"] = not database.identity_key
    return identity.installation(key, roles)


async def rotate(manager: Manager, tenant: str, name: str) -> None:
    """Gives a provisioned reader a new password, with no failed call."""

    @asynccontextmanager
    async def recorded() -> AsyncIterator[Control]:
        async with _changing(manager, "rotate database password", tenant, name) as operation:
            yield operation.control
            operation.also["secrets_changed"] = ["url"]

    await rotation.rotate(manager.control, await manage_tenants.get(manager, tenant), fold(name), recorded)


async def dependants(manager: Manager, owner: Tenant, name: str) -> list[str]:
    """The packs that run on it."""
    manager.principal.require("operator", owner.name)
    database = owner.database(fold(name))
    found = await packs.running_on(manager.control, owner.id, database.name)
    return found + (await packs.running_on(manager.control, owner.id, None) if database == owner.databases[0] else [])


async def remove(manager: Manager, tenant: str, name: str) -> list[str]:
    async with _changing(manager, "remove database", tenant, name) as operation:
        owner = await tenants.get(operation.control, tenant)
        stopped = await dependants(Manager(operation.control, manager.principal), owner, name)
        if owner.databases[1:] and owner.databases[0].name == fold(name):
            users = "Calls that name no database use it" + (f", as do these packs: {some(stopped)}" if stopped else "")
            message = f"{fold(name)} is the default database of {owner.name}. {users}."
            raise Failure(Code.BLOCKED, message, "Make another the default first.").about("default database")
        await databases.remove(operation.control, operation.tenant_id, name)
        if operation.before and operation.before["default"]:
            await tenants.set_default_database(operation.control, operation.tenant_id, None)
    return [f"These packs have no database now: {some(stopped)}."] if stopped else []


def _changing(manager: Manager, action: str, tenant: str, name: str) -> AbstractAsyncContextManager[Operation]:
    return manager.changing(action, "operator", tenant, {"database": fold(name)}, partial(_state, name), "attachments")


async def _listing(control: Control, tenant_id: UUID | None) -> list[Json]:
    defaults = {each["name"]: each["databases"][:1] for each in await tenants.listing(control, tenant_id)}
    listed = await databases.listing(control, tenant_id)
    return [each | {"default": [each["name"]] == defaults.get(each["tenant"])} for each in listed]


async def _state(name: str, control: Control, tenant_id: UUID) -> Json | None:
    return row_named(await _listing(control, tenant_id), name)
