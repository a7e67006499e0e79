"""Creates a least-privilege reader with an admin's connection string, which is then forgotten."""

import re
import secrets
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import asyncpg

from app.control.login import DRIVER_ERRORS, log_in
from app.core.dsn import Dsn
from app.core.errors import Code, Failure, invalid, not_found
from app.tenantdb.catalog import USER_SCHEMA
from app.tenantdb.greeting import quote_name
from app.tenantdb.inspection import check_schemas_exist, refuse_control_database

if TYPE_CHECKING:
    Admin = asyncpg.Connection[asyncpg.Record]

_IN_SCOPE = f"{USER_SCHEMA} and (cardinality($1::name[]) = 0 or n.nspname = any($1))"
_NO_FUTURE_GRANTS = (
    "New tables and views are not readable until you grant SELECT to {}: "
    "a new view or partition could show a hidden column."
)

# The password travels as a parameter, so that a server that logs DDL does not log it.
_CREATE_ROLE = """
do $$ begin
    execute format('create role %I login password %L',
                   current_setting('gatepost.role'), current_setting('gatepost.password'));
end $$
"""

_FIND_COLUMN = """
select attrelid, attname from pg_attribute, parse_ident($1) parts
where attname = parts[cardinality(parts)] and attnum > 0 and attrelid = to_regclass(
    (select string_agg(quote_ident(part), '.') from unnest(parts[:cardinality(parts) - 1]) part))
"""

# A column is also reachable through its table's partitions and parents, and through views that use it.
_EXPOSURES = """
with recursive exposed(relation, name) as (
    select * from unnest($1::oid[], $2::name[])
    union
    select next.* from exposed e, lateral (
        select case when inhparent = e.relation then inhrelid else inhparent end, e.name
        from pg_inherits where e.relation in (inhparent, inhrelid)
        union all
        select w.ev_class, null from pg_depend d join pg_rewrite w on w.oid = d.objid and d.classid = w.tableoid
        left join pg_attribute a on a.attrelid = d.refobjid and a.attnum = d.refobjsubid
        where d.refobjid = e.relation and w.ev_class <> e.relation
          and (e.name is null or a.attname = e.name or w.ev_action::text like '%:varattno 0 %')) next)
select relation, array_agg(name) as names from exposed group by 1
"""

# A partition has statistics of its own, to which its parent's policies do not apply.
_RELATIONS = f"""
with recursive under_policies(oid) as (
    select inhrelid from pg_inherits join pg_class on oid = inhparent where relrowsecurity
    union
    select inhrelid from under_policies join pg_inherits on inhparent = oid)
select c.oid, c.oid::regclass::text as name, has_table_privilege(c.oid, 'select with grant option') as can_grant,
       array(select attname from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped) as columns
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relkind in ('r', 'p', 'v', 'm', 'f') and {_IN_SCOPE}
  and (c.relrowsecurity or c.oid not in (table under_policies))
  and not exists (select from pg_depend where classid = c.tableoid and objid = c.oid and deptype = 'e')
"""

# SELECT shows how far a sequence has got, and does not allow nextval.
_SEQUENCES = f"""
select c.oid::regclass::text from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relkind = 'S' and {_IN_SCOPE} and has_table_privilege(c.oid, 'select with grant option')
"""

_WITHHELD = """
select format('%s.%I', attrelid::regclass, attname) from pg_attribute, pg_roles r
where rolname = $1 and attnum > 0 and not attisdropped and not has_column_privilege(r.oid, attrelid, attnum, 'select')
  and attrelid in (select attrelid from pg_attribute, aclexplode(attacl) where grantee = r.oid)
order by 1
"""

_OWNERS = f"""
select rolname, pg_has_role(r.oid, 'usage') as can_grant from pg_roles r
where rolname !~ '^pg_' and (rolname = current_user or r.oid in (
    select c.relowner from pg_class c join pg_namespace n on n.oid = c.relnamespace where {_IN_SCOPE}
    union select nspowner from pg_namespace n where {_IN_SCOPE}
    union select (aclexplode(nspacl)).grantee from pg_namespace n
          where {_IN_SCOPE} and has_schema_privilege(r.oid, n.oid, 'create')
    union select datdba from pg_database where datname = current_database()))
"""


@asynccontextmanager
async def provisioned(
    admin_dsn: Dsn, label: str, schemas: tuple[str, ...], hide: Sequence[str], *, replaces: Dsn | None = None
) -> AsyncIterator[tuple[Dsn, list[str]]]:
    """The new reader and any warnings. If the block fails, the role is dropped again."""
    role = f"gatepost_{label.replace('-', '_')[:44]}_{secrets.token_hex(4)}"
    password = secrets.token_urlsafe(32)
    admin = await log_in(admin_dsn, statement_cache_size=0)
    try:
        async with admin.transaction():
            await refuse_control_database(admin)
            await check_schemas_exist(admin, schemas)
            if replaces and not hide:
                await _refuse_to_reveal(admin, replaces)
            await admin.execute(
                "select set_config('gatepost.role', $1, true), set_config('gatepost.password', $2, true)",
                *(role, password),
            )
            await admin.execute(_CREATE_ROLE)
            warnings = await _grant(admin, role, schemas, hide)
            warnings += [_NO_FUTURE_GRANTS.format(role)] if hide else await _grant_future(admin, role, schemas)
            # A pooler may route by a suffix on the user name, as in postgres.PROJECT or user@server.
            suffix = admin_dsn.user.removeprefix(await admin.fetchval("select session_user::text"))
        try:
            user = role + (suffix if suffix != admin_dsn.user else "")
            yield replace(admin_dsn, user=user, password=password, sslcert="", sslkey=""), warnings
        except BaseException:
            # The first failure is the one to report. A role left behind has a password that nobody knows.
            with suppress(*DRIVER_ERRORS):
                await admin.execute(f"grant {role} to current_user; drop owned by {role}; drop role {role}")
            raise
    except asyncpg.PostgresError as error:
        raise Failure(
            Code.SQL_ERROR,
            f"Provisioning failed: {error.args[0]}.",
            "`--provision` needs a role that has CREATEROLE and owns the tables, or is a member of their owner.",
        ) from None
    finally:
        await admin.close()


async def _refuse_to_reveal(admin: "Admin", old_reader: Dsn) -> None:
    """Hidden columns exist only as the old role's grants, so a routine re-provisioning would show them."""
    role = re.split(r"[.@]", old_reader.user)[0]
    if options := [word for (column,) in await admin.fetch(_WITHHELD, role) for word in ("--hide", column)]:
        raise invalid(
            "The new reader would show columns that are now hidden.",
            f"Add {shlex.join(options)}. To show them all, remove the database and add it again.",
        )


async def _grant(admin: "Admin", role: str, schemas: tuple[str, ...], hide: Sequence[str]) -> list[str]:
    exposures = await _exposures(admin, hide)
    database = await admin.fetchval("select current_database()::text")
    names = await admin.fetch(
        f"select nspname from pg_namespace n where {_IN_SCOPE} and has_schema_privilege(oid, 'usage')",
        schemas,
    )
    grants = [f"grant connect on database {quote_name(database)} to {role}"]
    grants += [f"grant usage on schema {quote_name(name)} to {role}" for (name,) in names]
    if not hide:  # A sequence may hold a hidden column's latest value.
        grants += [f"grant select on sequence {name} to {role}" for (name,) in await admin.fetch(_SEQUENCES, schemas)]
    warnings = []

    for oid, name, can_grant, columns in await admin.fetch(_RELATIONS, schemas):
        hidden = exposures.get(oid, [])
        shown = ", ".join(quote_name(column) for column in columns if column not in hidden)
        if not can_grant:
            warnings.append(f"{name} is left out: the admin role may not grant SELECT on it.")
        elif None in hidden:
            warnings.append(f"The view {name} is left out: it uses a hidden column.")
        elif not hidden or shown:
            grants.append(f"grant select {f'({shown})' if hidden else ''} on {name} to {role}")

    await admin.execute(";".join(grants))
    await _check_hidden(admin, role, exposures)
    return warnings


async def _grant_future(admin: "Admin", role: str, schemas: tuple[str, ...]) -> list[str]:
    """Covers the tables that today's owners make later. Returns warnings."""
    within = f"in schema {', '.join(map(quote_name, schemas))}" if schemas else ""
    warnings = []
    for owner, can_grant in await admin.fetch(_OWNERS, schemas):
        if not can_grant:
            warnings.append(f"Tables that {owner} makes later will not be readable: the admin is not in that role.")
            continue
        defaults = f"alter default privileges for role {quote_name(owner)} {within} grant"
        await admin.execute(f"{defaults} select on tables to {role}; {defaults} select on sequences to {role}")
        if not schemas:
            await admin.execute(f"{defaults} usage on schemas to {role}")
    return warnings


async def _exposures(admin: "Admin", hide: Sequence[str]) -> dict[int, list[str | None]]:
    """By relation, the columns to withhold. None stands for all of them."""
    found = []
    for name in hide:
        if "." not in name:
            raise invalid(f"{name!r} does not name a column.", "Write it as table.column or schema.table.column.")
        if not (column := await admin.fetchrow(_FIND_COLUMN, name)):
            raise not_found("column", name, "Write it as SQL would, with its schema and any quotes.")
        found.append(column)
    rows = await admin.fetch(_EXPOSURES, [column[0] for column in found], [column[1] for column in found])
    return {row["relation"]: row["names"] for row in rows}


async def _check_hidden(admin: "Admin", role: str, exposures: dict[int, list[str | None]]) -> None:
    for oid, columns in exposures.items():
        if exposed := await admin.fetchval(
            """select attrelid::regclass::text from pg_attribute
               where attrelid = $2 and attnum > 0 and (attname = any($3) or $4)
                 and has_column_privilege($1::name, attrelid, attnum, 'select')""",
            *(role, oid, columns, None in columns),
        ):
            raise Failure(
                Code.FORBIDDEN,
                f"A hidden column would still be readable, because PUBLIC may read {exposed}.",
                f"Run REVOKE SELECT ON {exposed} FROM PUBLIC first.",
            )
