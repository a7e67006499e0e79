"""The reader gets those settings of the application's role that decide what a statement means."""

import re

from app.tenantdb.catalog import IN_SCHEMAS, USER_RELATION
from app.tenantdb.connection import setting
from app.tenantdb.greeting import quote_name
from app.tenantdb.session import Session

_MEANINGFUL = re.compile(
    r"search_path|timezone(_abbreviations)?|(date|interval)style|lc_(monetary|numeric|time)|bytea_output"
    r"|default_text_search_config|standard_conforming_strings|transform_null_equals|xml(binary|option)"
    r"|extra_float_digits"
)
_OWN_SCHEMA = '"$user"'
# The application's role is the admin or, for what that leaves unset, whoever owns the most tables.
_ROLES = f"""
select rolname as name, exists (select from pg_namespace where nspname = rolname) as has_schema, array(
    select unnest(setconfig) from pg_db_role_setting left join pg_database d on d.oid = setdatabase
    where setrole = r.oid and (setdatabase = 0 or datname = current_database()) order by setdatabase) as settings
from pg_roles r
where rolname = session_user or r.oid = (
    select mode() within group (order by relowner) from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where {USER_RELATION} and {IN_SCHEMAS})
order by rolname = session_user
"""


async def copy_settings(admin: Session, role: str, schemas: tuple[str, ...]) -> list[str]:
    """A new role inherits none. It changes the admin's own, so it comes last. Returns what to tell the operator."""
    sources = await admin.rows(_ROLES, schemas)
    pairs = [pair.split("=", 1) for source in sources for pair in source["settings"]]
    settings = {name.lower(): value for name, value in pairs if _MEANINGFUL.fullmatch(name.lower())}
    path = settings.get("search_path") or await admin.value("select current_setting('search_path')")
    if _OWN_SCHEMA in path and (owners := [source["name"] for source in sources if source["has_schema"]]):
        settings["search_path"] = path.replace(_OWN_SCHEMA, quote_name(owners[-1]))
    if not settings:
        return []
    await admin.run(setting(settings), *(f"alter role {role} set {name} from current" for name in settings))
    return [
        f"Settings of the application's role: {'; '.join(f'{name} = {value}' for name, value in settings.items())}."
    ]
