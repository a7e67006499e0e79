"""Creates the reader, or brings the one that exists up to date, in one transaction."""

import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from app.core.dsn import Dsn, parse_dsn, with_password
from app.core.errors import Code, Failure
from app.core.model import Database
from app.postgres import identity
from app.postgres.driver.connection import Step, setting
from app.postgres.driver.errors import NOT_AUTHORIZED
from app.postgres.driver.role_name import new_name, provisioned_name
from app.postgres.provision import hiding
from app.postgres.provision.grants import Grants
from app.postgres.provision.role_settings import application_of, copy_settings
from app.postgres.provision.session import Session, are_copies

# The password travels as a parameter, so that a server that logs DDL does not log it.
_SET_PASSWORD = """
do $$ begin
    execute format('alter role %I password %L',
                   current_setting('gatepost.role'), current_setting('gatepost.password'));
end $$
"""
_COPY_IDENTITY_KEY = f"""
insert into gatepost.{identity.KEY_TABLE} values ($1, decode($2, 'hex'))
on conflict (login) do update set key = excluded.key
"""


class Provisioned(NamedTuple):
    database: Database
    """With the reader's URL, and the whole list of hidden columns."""
    facts: list[str]
    warnings: list[str]


@asynccontextmanager
async def provisioned(
    database: Database, label: str, *, old: Database | None, hide: Sequence[str], unhide: Sequence[str]
) -> AsyncIterator[Provisioned]:
    """`database.url` is the admin's. If the block fails, a role that was created is dropped again.

    A reader that exists keeps its name and password, and with them its connections, policies and other grants.
    """
    old = old and await with_working_password(old)
    async with await Session.open(parse_dsn(database.url)) as admin:
        kept = await provisioned_role(admin, old) if old else None
        role = kept or new_name(label)
        # Only a password that no longer works is replaced. Any other fault leaves the reader as it is.
        needs_password = not (old and kept) or await _is_locked_out(old)
        password = parse_dsn(old.url).password if old and not needs_password else secrets.token_urlsafe(32)
        reader = await _reader_dsn(admin, role, password)
        if old and not needs_password and reader.dbname == parse_dsn(old.url).dbname:
            async with await Session.open(reader):
                pass  # Grants cannot be taken back, so a way in that does not work has to show first.

        with _explained():
            made = await _grant(admin, database, old, role, is_new=not kept, hide=hide, unhide=unhide)
            if needs_password:
                await admin.run(f"alter role {role} login", *set_password(role, reader.password))
            await admin.run("commit")

        if old and kept and await are_copies(parse_dsn(old.url), reader):
            made.warnings.append(
                f"The original server still has this login. Drop it there: {parse_dsn(old.url).address}."
            )
        try:
            yield made._replace(database=replace(made.database, url=reader.url))
        except BaseException:
            # The first failure is the one to report. A role left behind has a password that nobody knows.
            if not kept:
                with suppress(Failure):
                    await admin.run(f"grant {role} to current_user", f"drop owned by {role}", f"drop role {role}")
            raise


async def try_provisioning(
    database: Database, *, old: Database | None, hide: Sequence[str], unhide: Sequence[str]
) -> None:
    """All of it, in a transaction that is rolled back."""
    async with await Session.open(parse_dsn(database.url)) as admin:
        kept = await provisioned_role(admin, old) if old else None
        with _explained():
            await _grant(admin, database, old, kept or new_name("trial"), is_new=not kept, hide=hide, unhide=unhide)
            await admin.run("rollback")


async def _grant(
    admin: Session,
    database: Database,
    old: Database | None,
    role: str,
    *,
    is_new: bool,
    hide: Sequence[str],
    unhide: Sequence[str],
) -> Provisioned:
    """Begins a transaction, and leaves it open."""
    await admin.run("begin")
    await admin.refuse_control_database()
    await admin.check_schemas_exist(database.schemas)
    if is_new:
        await admin.run(f"create role {role}")
    application = await application_of(admin, database)
    hidden = await hidden_in(admin, old or database, hide, unhide, application.path)
    grants = Grants(admin, role, database.schemas, application.path, await hiding.exposures(admin, hidden))
    await grants.apply(None if is_new else old)
    if database.identity_key and is_new and await admin.value(identity.IS_INSTALLED):
        await admin.run(Step(_COPY_IDENTITY_KEY, (role, database.identity_key)))
    facts = [*grants.facts, *await copy_settings(admin, role, application.settings)]
    return Provisioned(replace(database, hidden=tuple(column.full_name for column in hidden)), facts, grants.warnings)


def set_password(role: str, password: str) -> tuple[Step, Step]:
    return setting({"gatepost.role": role, "gatepost.password": password}), Step(_SET_PASSWORD)


async def with_working_password(database: Database) -> Database:
    """An unfinished rotation may have given the role its next password already."""
    if database.next_password:
        rotated = replace(database, url=with_password(database.url, database.next_password))
        for each in (database, rotated):
            with suppress(Failure):
                async with await Session.open(parse_dsn(each.url)):
                    return each
    return database


async def provisioned_role(session: Session, database: Database) -> str | None:
    """The reader that provisioning made for `database`, if the session's server has it."""
    role: str | None = await session.value(
        "select rolname from pg_roles where rolname = $1", provisioned_name(database)
    )
    return role


async def hidden_in(
    session: Session, old: Database, hide: Sequence[str], unhide: Sequence[str], path: Sequence[str]
) -> list[hiding.Column]:
    """The columns to hide in the session's database, which takes the place of `old`."""
    role = await provisioned_role(session, old)
    if old.hidden is None and not role and provisioned_name(old):
        # Only the old reader's grants say what was hidden, and they are on another server.
        async with await Session.open(parse_dsn(old.url)) as elsewhere:
            withheld = await hiding.columns_to_hide(elsewhere, old, provisioned_name(old))
        old = replace(old, hidden=tuple(column.full_name for column in withheld))
    return await hiding.columns_to_hide(session, old, role, hide, unhide, path)


async def retire(old: Database, new: Database) -> list[str]:
    """Ends the login of a provisioned reader that another role has replaced. Returns what to tell the operator."""
    if not (role := provisioned_name(old)) or role == provisioned_name(new):
        return []
    dsn = parse_dsn((await with_working_password(old)).url)
    try:
        async with await Session.open(dsn) as reader:
            await reader.run(f"alter role {role} password null")
    except Failure:
        return [f"The old reader can still log in. Drop it: {dsn.address}."]
    return [f"The old reader's password is removed. Drop its role when you like: {dsn.address}."]


async def _reader_dsn(admin: Session, role: str, password: str) -> Dsn:
    suffix = admin.dsn.user.removeprefix(await admin.value("select session_user"))
    user = role + (suffix if suffix != admin.dsn.user else "")
    return replace(admin.dsn, user=user, password=password, sslcert="", sslkey="")


async def _is_locked_out(database: Database) -> bool:
    try:
        async with await Session.open(parse_dsn(database.url)):
            return False
    except Failure as failure:
        return str(failure.details.get("sqlstate")).startswith(NOT_AUTHORIZED)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        if failure.code not in {Code.SQL_ERROR, Code.READ_ONLY}:
            raise
        hints = {
            "42501": "Provisioning needs a role that has CREATEROLE and owns the tables, or is in their owner.",
            "25006": "Provision on the primary, and not on a standby.",
        }
        hint = hints.get(failure.details["sqlstate"], failure.hint)
        raise Failure(
            Code.SQL_ERROR, f"Provisioning failed, and nothing was changed: {failure.message}.", hint
        ) from None
