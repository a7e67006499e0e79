"""What happens to every new connection: its role is checked and its settings are pinned."""

from app.control.login import LOGIN_SECONDS
from app.core.codec import Json
from app.core.dsn import Dsn, parse_dsn
from app.core.errors import Code, Failure
from app.core.model import Database
from app.tenantdb.connection import Connection, setting
from app.tenantdb.dialect import Dialect

# Results are printed in these. They also decide how a literal is read and what a cast to text gives, so a
# statement runs under the database's own.
_STANDARD_FORMATS = {"DateStyle": "ISO", "IntervalStyle": "postgres", "bytea_output": "hex", "extra_float_digits": "1"}
# A reload of the server's configuration must not change what was assumed of these.
_PINNED = (*_STANDARD_FORMATS, "standard_conforming_strings")

EXTENSION_SCHEMAS = """
select nspname from pg_namespace where oid in (select extnamespace from pg_extension) and nspname !~ '^pg_'
order by array_position(current_schemas(false), nspname), nspname
"""

_FACTS = f"""
select json_build_object(
    'pid', pg_backend_pid(),
    'on_linux', version() like '%linux%',
    'version', current_setting('server_version_num')::int / 10000,
    'encoding', current_setting('server_encoding'),
    'settings', (select json_object_agg(name, current_setting(name)) from unnest(array{list(_PINNED)}) name),
    'extension_schemas', array({EXTENSION_SCHEMAS}),
    'is_superuser', (select rolsuper from pg_roles where rolname = session_user),
    'powers', array(
        select distinct power
        from pg_roles r, unnest(array[
            case when rolsuper then 'superuser' end,
            case when rolreplication then 'REPLICATION' end,
            case when rolcreaterole then 'CREATEROLE' end,
            case when rolname in ('pg_read_server_files', 'pg_write_server_files',
                                  'pg_execute_server_program', 'pg_signal_backend') then rolname end]) power
        where pg_has_role(session_user, r.oid, 'member') and power is not null))
"""


class Overprivileged(Failure):
    def __init__(self, role: str, powers: list[str], *, writes: bool) -> None:
        self.writes = writes
        shown = "superuser" if "superuser" in powers else ", ".join(powers)
        super().__init__(
            Code.FORBIDDEN,
            f"The database role {role} is too privileged to run callers' SQL ({shown}).",
            "An operator must register a least-privilege role, as `--provision` does.",
        )


async def connect(database: Database, *, writes: bool = False, timeout: float = LOGIN_SECONDS) -> Connection:
    """`timeout` is for the first queries, which a busy pooler keeps waiting."""
    dsn = parse_dsn(database.url_for(writes=writes))
    connection, facts = await open_connection(dsn, timeout)
    try:
        if facts["powers"] and not database.allow_privileged:
            raise Overprivileged(dsn.user, facts["powers"], writes=writes)
        own = {name: facts["settings"][name] for name in _STANDARD_FORMATS}
        if not _are_standard(own):
            connection.formats = setting(_STANDARD_FORMATS), setting(own)
        settings = _settings(database, dsn, facts, writes=writes)
        # A pooler makes up its own process id. A writer's session is reset after each transaction.
        connection.is_dedicated = facts["pid"] == connection.backend_pid and not writes
        if connection.is_dedicated:
            await connection.run(setting(settings, is_local=False), timeout=timeout)
        else:
            connection.pinned = [setting(settings)]
    except BaseException:
        await connection.close()
        raise
    return connection


async def open_connection(dsn: Dsn, timeout: float = LOGIN_SECONDS) -> tuple[Connection, Json]:
    """Fit for the gateway's own queries, and not yet for callers'."""
    connection = await Connection.open(dsn)
    try:
        [facts] = await connection.fetch_json(_FACTS, timeout=timeout)
        if facts["version"] < 14:
            raise Failure(Code.DATABASE_UNAVAILABLE, "The server is older than PostgreSQL 14.", "Upgrade it.")
    except BaseException:
        await connection.close()
        raise
    connection.dialect = Dialect(facts["version"], facts["settings"]["standard_conforming_strings"] == "on")
    if facts["encoding"] == "SQL_ASCII":
        # Its names and comments can hold any bytes, and the server would refuse to send them as UTF-8.
        connection.before_own_query = [setting({"client_encoding": "SQL_ASCII"})]
    return connection, facts


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _are_standard(formats: dict[str, str]) -> bool:
    """Neither the order of day and month, nor more float digits than one, changes what is printed."""
    style, digits = formats["DateStyle"].partition(",")[0], min(int(formats["extra_float_digits"]), 1)
    return formats | {"DateStyle": style, "extra_float_digits": str(digits)} == _STANDARD_FORMATS


def _settings(database: Database, dsn: Dsn, facts: Json, *, writes: bool) -> dict[str, str]:
    settings: dict[str, str] = facts["settings"] | {"client_encoding": "UTF8"}
    if schemas := database.schemas or [name.strip() for name in dsn.schema.split(",") if name]:
        # Without its schema on the path, an extension's operator silently gives way to a built-in one.
        path = dict.fromkeys([*schemas, *facts["extension_schemas"]])
        settings["search_path"] = ", ".join(map(quote_name, path))
    if dsn.timezone:
        settings["TimeZone"] = dsn.timezone
    if facts["on_linux"]:
        # Stops a statement that catches its cancellation, or whose gateway was killed.
        settings["client_connection_check_interval"] = "1000"
    if facts["is_superuser"] and not writes:
        settings["role"] = "pg_read_all_data"
    return settings
