"""What a database role can reach, for `db add` and `db check`."""

import re
from dataclasses import dataclass

from app.core.codec import Json
from app.core.dsn import Dsn, parse_dsn
from app.core.errors import Code, Failure
from app.core.model import Database
from app.core.text import counted, some
from app.postgres import identity
from app.postgres.catalog.loader import USER_RELATION
from app.postgres.catalog.row_security import HIDES_ALL_ROWS, RUNS_AS_CALLER, SKIPS_PARENTS_POLICIES
from app.postgres.driver.connection import Step
from app.postgres.driver.connection_setup import connect
from app.postgres.driver.settings import MEANINGFUL
from app.postgres.provision.hiding import readable_copies
from app.postgres.provision.session import Session

_REACH = f"""
with recursive uses(view, relation) as (
    select ev_class, refobjid from pg_rewrite w
    join pg_depend d on d.classid = w.tableoid and d.objid = w.oid and d.refclassid = 'pg_class'::regclass
    where w.ev_type = '1' and w.ev_class <> d.refobjid
), bypassing(oid) as (
    select c.oid from uses join pg_class c on c.oid = view join pg_roles o on o.oid = c.relowner
    join pg_class t on t.oid = relation and t.relrowsecurity
    where not {RUNS_AS_CALLER} and (c.relkind = 'm' or o.rolsuper or o.rolbypassrls
        or pg_has_role(o.oid, t.relowner, 'usage') and not t.relforcerowsecurity)
    union
    select view from uses join bypassing on bypassing.oid = relation)
select c.oid, n.nspname as schema, c.oid::regclass::text as name, format('%I.%I', nspname, relname) as full_name,
       has_schema_privilege(n.oid, 'usage') and has_any_column_privilege(c.oid, 'select') as reads,
       has_schema_privilege(n.oid, 'usage') and (has_any_column_privilege(c.oid, 'insert, update')
           or has_table_privilege(c.oid, 'delete, truncate')) as writes,
       array(select quote_ident(attname) from pg_attribute where attrelid = c.oid and attnum > 0
             and not attisdropped and not has_column_privilege(c.oid, attnum, 'select')) as withheld,
       {HIDES_ALL_ROWS} as all_rows_hidden,
       c.relrowsecurity and not row_security_active(c.oid) as bypasses_policies,
       {SKIPS_PARENTS_POLICIES} as skips_parents_policies,
       row_security_active(c.oid) and has_table_privilege(c.oid, 'truncate') as truncates,
       c.oid in (table bypassing) as view_bypasses_policies,
       array(select concat(pg_get_expr(polqual, c.oid), ' ', pg_get_expr(polwithcheck, c.oid))
             from pg_policy where polrelid = c.oid) as policies
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where {USER_RELATION}
order by 1, 2
"""
_SETTINGS = """
select json_object_agg(name, case when name = 'search_path' then array_to_string(current_schemas(false), ', ')
                             else current_setting(name, true) end)
from unnest($1::text[]) name where current_setting(name, true) is not null
"""
# A subquery with no FROM, as PostgreSQL prints it, which is run once for the whole query.
_RUN_ONCE = re.compile(r"\( SELECT (?:(?!FROM|SELECT).)*? AS \S+?\)", re.DOTALL)


@dataclass(frozen=True)
class Report:
    login: str
    """The server's identity and the role. It is the same however the address is spelled, and on a server's copies."""
    settings: dict[str, str]
    """Those that decide what a statement means."""
    facts: list[str]
    warnings: list[str]
    readable: dict[str, Json]
    """By OID, each table and view of which it can read some column."""

    @property
    def role(self) -> str:
        return self.login.partition(" ")[2]

    @property
    def lines(self) -> list[str]:
        return [*self.facts, *(f"Warning: {warning}" for warning in self.warnings)]


async def inspect(database: Database, *, writes: bool = False) -> Report:
    """Raises unless callers' SQL may run on this role."""
    dsn = parse_dsn(database.url_for(writes=writes))
    async with Session(await connect(database, writes=writes), dsn) as session:
        await session.refuse_control_database()
        await session.check_schemas_exist(database.schemas)
        relations = await session.rows(_REACH)
        bypasses = await session.value("select rolbypassrls from pg_roles where rolname = current_user")
        settings, login = await session.value(_SETTINGS, MEANINGFUL), await session.login()
        copies = await readable_copies(session)
        lacks_key = await _lacks_identity_key(session, database)

    reached = [relation for relation in relations if relation["reads"] or relation["writes"]]
    if database.schemas and (beyond := [each for each in reached if each["schema"] not in database.schemas]):
        raise reaches_beyond(dsn.user, database.schemas, [each["full_name"] for each in beyond])
    in_scope = [each for each in relations if not database.schemas or each["schema"] in database.schemas]
    warnings = [*_warnings(reached, writes=writes, bypasses_rls=bypasses), *tls_warnings(dsn)]
    if copies:
        warnings.append(
            f"The role reads {some(copies)}, made from or referring to a column that is withheld from it. "
            "Revoke that, or run `gatepost db set --provision` again."
        )
    if lacks_key:
        warnings.append("gatepost.actor() does not know this role, so its calls fail. Run `gatepost db identity-sql`.")
    facts = [*_facts(dsn, in_scope), f"Time zone: {settings['timezone']}."]
    return Report(login, settings, facts, warnings, {each["oid"]: each for each in reached if each["reads"]})


def reaches_beyond(role: str, schemas: tuple[str, ...], relations: list[str]) -> Failure:
    return Failure(
        Code.FORBIDDEN,
        f"The role {role} reaches beyond {', '.join(schemas)}: {some(relations)}.",
        "Revoke those privileges (from PUBLIC too), or provision a confined role.",
    )


def writer_warnings(reader: Report, writer: Report) -> list[str]:
    warnings = _hidden_column_warnings(reader, writer)
    for name, value in sorted(reader.settings.items()):
        if writer.settings.get(name, value) != value:
            warnings.append(
                f"Reads have {name} = {value}, and writes {writer.settings[name]}, so a statement can mean two things. "
                "Give both the same, with ALTER ROLE ... SET or in their connection strings."
            )
    return warnings


async def _lacks_identity_key(session: Session, database: Database) -> bool:
    if not (database.identity_key and await session.value(identity.IS_INSTALLED)):
        return False
    enter = Step(identity.ENTER, ("", identity.proof(database.identity_key, "")))
    return not await session.succeeds(enter)


def _hidden_column_warnings(reader: Report, writer: Report) -> list[str]:
    revealed = [
        f"{relation['name']}.{column}"
        for oid, relation in reader.readable.items()
        for column in relation["withheld"]
        if oid in writer.readable and column not in writer.readable[oid]["withheld"]
    ]
    if not revealed:
        return []
    return [
        f"The write role can read {some(revealed)}, which the reader cannot, so a write can show it with RETURNING. "
        "Grant the write role SELECT on the other columns only."
    ]


def tls_warnings(dsn: Dsn) -> list[str]:
    has_own_authority = dsn.sslrootcert and dsn.sslmode in {"require", "verify-ca"}
    if dsn.is_local or has_own_authority or dsn.channel_binding or dsn.sslmode == "verify-full":
        return []
    return [
        f"sslmode={dsn.sslmode} does not prove that the server is {dsn.host}, so anyone on the network between could "
        "read the password and the rows. Use sslmode=verify-full, with sslrootcert for a private CA."
    ]


def _facts(dsn: Dsn, relations: list[Json]) -> list[str]:
    readable = [each for each in relations if each["reads"]]
    schemas = sorted({each["schema"] for each in readable})
    lists = {
        "Withheld columns": [f"{each['name']}.{column}" for each in readable for column in each["withheld"]],
        "Cannot read": [each["name"] for each in relations if not each["reads"]],
        "Can write": [each["name"] for each in relations if each["writes"]],
    }
    count = counted(len(readable), "table or view", "tables and views")
    return [
        f"{dsn.address} reads {count}" + (f" in {some(schemas)}." if schemas else "."),
        *(f"{title}: {some(names)}." for title, names in lists.items() if names),
    ]


def _warnings(reached: list[Json], *, writes: bool, bypasses_rls: bool) -> list[str]:
    why = "has BYPASSRLS" if bypasses_rls else "owns them"
    templates = {
        "all_rows_hidden": "Row-level security hides every row of {}: there is no policy for this role.",
        "bypasses_policies": f"The role bypasses the row-level security policies of {{}}, because it {why}.",
        "view_bypasses_policies": "These views run as their owner and bypass row-level security: {}. "
        "Set security_invoker on them, or revoke SELECT.",
        "skips_parents_policies": "These partitions and child tables are outside their parents' policies: {}. "
        "The guard refuses them, and pg_stats too. Revoke the role's privileges on them.",
        "truncates": "The role may TRUNCATE {}, which ignores row-level security. Revoke that.",
    }
    if not writes:
        templates["writes"] = "The reader has write privileges on {}. Only the gateway's own layers hold it back."
    warnings = [] if reached else ["The role can read nothing. Grant it SELECT, or provision a reader."]
    if bypasses_rls:
        warnings.append("The role has BYPASSRLS, so no row-level security policy applies to it.")
    for flag, template in templates.items():
        if names := [each["name"] for each in reached if each[flag]]:
            warnings.append(template.format(some(names)))
    if slow := [each["name"] for each in reached if any(map(_checks_actor_for_each_row, each["policies"]))]:
        warnings.append(
            f"A policy on {some(slow)} can call gatepost.actor() once for each row, which is slow. "
            "Write (select gatepost.actor()) to call it once a query."
        )
    return warnings


def _checks_actor_for_each_row(policy: str) -> bool:
    return "gatepost.actor()" in _RUN_ONCE.sub("", policy)
