"""Creates the reader, or brings the one that exists up to date, in one transaction."""

import re
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from app.core.dsn import Dsn, parse_dsn
from app.core.errors import Code, Failure
from app.core.model import Database
from app.tenantdb import hiding, identity
from app.tenantdb.connection import Step, setting
from app.tenantdb.provision.grants import Grants
from app.tenantdb.provision.role_settings import copy_settings
from app.tenantdb.session import Session

# A pooler may route by a suffix on the user name, as in postgres.PROJECT or user@server.
_OUR_ROLE = re.compile(r"(gatepost_[a-z0-9_]+_[0-9a-f]{8})(?:[.@].*)?")
# The password travels as a parameter, so that a server that logs DDL does not log it.
_SET_PASSWORD = """
do $$ begin
    execute format('alter role %I login password %L',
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
    async with await Session.open(parse_dsn(database.url)) as admin:
        kept = await provisioned_role(admin, old) if old else None
        role = kept or f"gatepost_{label.replace('-', '_')[:44]}_{secrets.token_hex(4)}"
        reader = await _reader_dsn(admin, role, parse_dsn(old.url).password if old and kept else "")
        if needs_password := not (kept and await _can_log_in(reader)):
            reader = replace(reader, password=secrets.token_urlsafe(32))

        with _explained():
            await admin.run("begin")
            await admin.refuse_control_database()
            await admin.check_schemas_exist(database.schemas)
            if not kept:
                await admin.run(f"create role {role}")
            if needs_password:
                await admin.run(setting({"gatepost.role": role, "gatepost.password": reader.password}), _SET_PASSWORD)
            hidden = await hidden_in(admin, old or database, hide, unhide)
            grants = Grants(admin, role, database.schemas, await hiding.exposures(admin, hidden))
            await grants.apply(old if kept else None)
            if database.identity_key and not kept and await admin.value(identity.IS_INSTALLED):
                await admin.run(Step(_COPY_IDENTITY_KEY, (role, database.identity_key)))
            facts = [*grants.facts, *await copy_settings(admin, role, database.schemas)]
            await admin.run("commit")

        if old and _our_role(old) and _place(parse_dsn(old.url)) != _place(reader):
            address = parse_dsn(old.url).address
            grants.warnings.append(f"If {address} is another server or database, drop the old reader's access there.")
        changed = replace(database, url=reader.url, hidden=tuple(column.full_name for column in hidden))
        try:
            yield Provisioned(changed, facts, grants.warnings)
        except BaseException:
            # The first failure is the one to report. A role left behind has a password that nobody knows.
            if not kept:
                with suppress(Failure):
                    await admin.run(f"grant {role} to current_user", f"drop owned by {role}", f"drop role {role}")
            raise


async def provisioned_role(session: Session, database: Database) -> str | None:
    """The reader that provisioning made for `database`, if the session's server has it."""
    role: str | None = await session.value("select rolname from pg_roles where rolname = $1", _our_role(database))
    return role


async def hidden_in(session: Session, old: Database, hide: Sequence[str], unhide: Sequence[str]) -> list[hiding.Column]:
    """The columns to hide in the session's database, which takes the place of `old`."""
    role = await provisioned_role(session, old)
    if old.hidden is None and not role and _our_role(old):
        # Only the old reader's grants say what was hidden, and they are on another server.
        async with await Session.open(parse_dsn(old.url)) as elsewhere:
            withheld = await hiding.columns_to_hide(elsewhere, old, _our_role(old))
        old = replace(old, hidden=tuple(column.full_name for column in withheld))
    return await hiding.columns_to_hide(session, old, role, hide, unhide)


def _our_role(database: Database) -> str | None:
    found = _OUR_ROLE.fullmatch(parse_dsn(database.url).user)
    return found[1] if found else None


def _place(dsn: Dsn) -> tuple[object, ...]:
    return dsn.host, dsn.port, dsn.dbname


async def _reader_dsn(admin: Session, role: str, password: str) -> Dsn:
    suffix = admin.dsn.user.removeprefix(await admin.value("select session_user"))
    user = role + (suffix if suffix != admin.dsn.user else "")
    return replace(admin.dsn, user=user, password=password, sslcert="", sslkey="")


async def _can_log_in(reader: Dsn) -> bool:
    try:
        async with await Session.open(reader):
            return True
    except Failure:
        return False


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        if "sqlstate" not in failure.details:
            raise
        hints = {
            "42501": "`--provision` needs a role that has CREATEROLE and owns the tables, or is in their owner.",
            "25006": "Provision on the primary, and not on a standby.",
        }
        hint = hints.get(failure.details["sqlstate"], failure.hint)
        raise Failure(
            Code.SQL_ERROR, f"Provisioning failed, and nothing was changed: {failure.message}.", hint
        ) from None
