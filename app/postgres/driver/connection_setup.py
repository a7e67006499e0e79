"""What happens to every new connection: its role is checked and its settings are pinned."""

from dataclasses import replace

from app.core.codec import Json
from app.core.dsn import Dsn, parse_dsn
from app.core.errors import Code, Failure
from app.core.model import Database
from app.postgres.driver.connection import Connection, setting
from app.postgres.driver.dialect import Dialect
from app.postgres.driver.errors import may_be_wrong_password
from app.postgres.driver.role_name import provisioned_name
from app.postgres.driver.search_path import EXTENSION_SCHEMAS, chosen_schemas, quote_name
from app.postgres.driver.settings import MEANINGFUL, ROLE_SETTINGS, STANDARD_FORMATS, are_standard
from app.store.login import LOGIN_SECONDS

# A reload of the server's configuration must not change what was assumed of these.
_PINNED = (*STANDARD_FORMATS, "standard_conforming_strings")

_FACTS = f"""
select json_build_object(
    'pid', pg_backend_pid(),
    'started', (select extract(epoch from backend_start)::text from pg_stat_get_activity(pg_backend_pid())),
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

# The reader's settings that this session's own role and connection string leave open.
_READERS_SETTINGS = f"""
select to_json(pair) from pg_roles r, unnest(array({ROLE_SETTINGS})) pair
where rolname = $1 and not exists (
    select from pg_settings
    where lower(name) = lower(split_part(pair, '=', 1)) and source in ('user', 'database user', 'client'))
"""


class Overprivileged(Failure):
    def __init__(self, role: str, powers: list[str], *, writes: bool) -> None:
        self.writes = writes
        shown = "superuser" if "superuser" in powers else ", ".join(powers)
        super().__init__(
            Code.FORBIDDEN,
            f"The database role {role} is too privileged to run callers' SQL ({shown}).",
            "An operator must register a least-privilege role, as provisioning does.",
        )


async def connect(database: Database, *, writes: bool = False, timeout: float = LOGIN_SECONDS) -> Connection:
    """`timeout` is for the first queries, which a busy pooler keeps waiting."""
    dsn = parse_dsn(database.url_for(writes=writes))
    try:
        connection, facts = await open_connection(dsn, timeout)
    except Failure as failure:
        if writes or not database.next_password or not may_be_wrong_password(failure):
            raise
        connection, facts = await open_connection(replace(dsn, password=database.next_password), timeout)
    try:
        if facts["powers"] and not database.allow_privileged:
            raise Overprivileged(dsn.user, facts["powers"], writes=writes)
        inherited = await _inherit_settings(connection, database, timeout) if writes else {}
        if inherited:
            facts = await _learn_facts(connection, timeout)
        own = {name: facts["settings"][name] for name in STANDARD_FORMATS}
        if not are_standard(own):
            connection.formats = setting(STANDARD_FORMATS), setting(own)
        settings = inherited | _settings(dsn, facts, writes=writes)
        if schemas := chosen_schemas(database, dsn):
            # Without its schema on the path, an extension's operator silently gives way to a built-in one.
            connection.added_schemas = [name for name in facts["extension_schemas"] if name not in schemas]
            settings["search_path"] = ", ".join(map(quote_name, [*schemas, *connection.added_schemas]))
        # A writer's session is reset after each transaction.
        connection.is_dedicated = bool(connection.backend_start) and not writes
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
        return connection, await _learn_facts(connection, timeout)
    except BaseException:
        await connection.close()
        raise


async def _learn_facts(connection: Connection, timeout: float) -> Json:
    facts: Json = (await connection.fetch_json(_FACTS, timeout=timeout))[0]
    if facts["version"] < 14:
        raise Failure(Code.DATABASE_UNAVAILABLE, "The server is older than PostgreSQL 14.", "Upgrade it.")
    connection.dialect = Dialect(facts["version"], facts["settings"]["standard_conforming_strings"] == "on")
    if facts["pid"] == connection.backend_pid:  # A pooler makes up its own.
        connection.backend_start = facts["started"]
    if facts["encoding"] == "SQL_ASCII":
        # Its names and comments can hold any bytes, and the server would refuse to send them as UTF-8.
        connection.before_own_query = [setting({"client_encoding": "SQL_ASCII"})]
    return facts


async def _inherit_settings(connection: Connection, database: Database, timeout: float) -> dict[str, str]:
    """A provisioned reader has the application's settings, and a write has to mean what a read does."""
    if not (reader := provisioned_name(database)):
        return {}
    pairs = [pair.split("=", 1) for pair in await connection.fetch_json(_READERS_SETTINGS, [reader], timeout=timeout)]
    inherited = {name: value for name, value in pairs if name.lower() in MEANINGFUL}
    connection.pinned = [setting(inherited)] if inherited else []
    return inherited


def _settings(dsn: Dsn, facts: Json, *, writes: bool) -> dict[str, str]:
    settings: dict[str, str] = facts["settings"] | {"client_encoding": "UTF8"}
    if dsn.timezone:
        settings["TimeZone"] = dsn.timezone
    if facts["on_linux"]:
        # Stops a statement that catches its cancellation, or whose gateway was killed.
        settings["client_connection_check_interval"] = "1000"
    if facts["is_superuser"] and not writes:
        settings["role"] = "pg_read_all_data"
    return settings
