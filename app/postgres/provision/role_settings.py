"""The reader gets those settings of the application's role that decide what a statement means."""

import re
from typing import NamedTuple

from app.core.model import Database
from app.postgres.catalog.loader import IN_SCHEMAS, USER_RELATION
from app.postgres.driver.connection import setting
from app.postgres.driver.search_path import chosen_schemas, quote_name, split_path
from app.postgres.driver.settings import MEANINGFUL, ROLE_SETTINGS
from app.postgres.provision.session import Session

_OWN_SCHEMA = '"$user"'
# The application's role is the admin or, for what that leaves unset, whoever owns the most tables.
_ROLES = f"""
select rolname as name, exists (select from pg_namespace where nspname = rolname) as has_schema,
       array({ROLE_SETTINGS}) as settings
from pg_roles r
where rolname = session_user or r.oid = (
    select mode() within group (order by relowner) from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where {USER_RELATION} and {IN_SCHEMAS})
order by rolname = session_user
"""
# Until its library is loaded, only a superuser may give a role an extension's setting.
_LOAD_TRIGRAMS = """
select format('select %s.show_trgm(%L)', extnamespace::regnamespace, '') from pg_extension where extname = 'pg_trgm'
"""
# The role's comment says which of its settings were copied, and so are not the operator's own.
_COMMENT = "Gatepost copied these settings: "


class Application(NamedTuple):
    settings: dict[str, str]
    path: list[str]
    """The schemas in which the reader will look a table up."""


async def application_of(admin: Session, database: Database) -> Application:
    sources = await admin.rows(_ROLES, database.schemas)
    pairs = [pair.split("=", 1) for source in sources for pair in source["settings"]]
    settings = {name.lower(): value for name, value in pairs if name.lower() in MEANINGFUL}
    path = settings.get("search_path") or await admin.value("select current_setting('search_path')")
    if _OWN_SCHEMA in path and (owners := [source["name"] for source in sources if source["has_schema"]]):
        path = settings["search_path"] = path.replace(_OWN_SCHEMA, quote_name(owners[-1]))
    return Application(settings, chosen_schemas(database, admin.dsn) or split_path(path))


async def copy_settings(admin: Session, role: str, settings: dict[str, str]) -> list[str]:
    """A new role inherits none. It changes the admin's own, so it comes last. Returns what to tell the operator."""
    comment = await admin.value("select shobj_description($1::regrole, 'pg_authid')", role) or ""
    copied = MEANINGFUL.intersection(re.findall(r"[\w.]+", comment) if comment.startswith(_COMMENT) else ())
    if not (settings or copied):
        return []
    if any(name.startswith("pg_trgm.") for name in (*settings, *copied)):
        await admin.run(*await admin.column(_LOAD_TRIGRAMS))
    await admin.run(
        *(f"alter role {role} reset {name}" for name in copied - settings.keys()),
        *([setting(settings)] if settings else []),
        *(f"alter role {role} set {name} from current" for name in settings),
        f"comment on role {role} is '{_COMMENT}{', '.join(settings)}'",
    )
    shown = "; ".join(f"{name} = {value}" for name, value in settings.items())
    return [f"Settings of the application's role: {shown or 'none'}."]
