"""What happens to every new connection: its role is checked and its settings are pinned."""

from app.control.login import LOGIN_SECONDS
from app.core.codec import Json
from app.core.dsn import Dsn, parse_dsn
from app.core.errors import Code, Failure
from app.core.model import Database
from app.tenantdb.connection import Connection, Step, set_config
from app.tenantdb.errors import statement_failed

# Values must read the same on every server, and the server must lex SQL as the guard's parser does.
_PINNED = {
    "client_encoding": "UTF8",
    "standard_conforming_strings": "on",
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
}

_FACTS = """
select json_build_object(
    'pid', pg_backend_pid(),
    'on_linux', version() like '%linux%',
    'version', current_setting('server_version_num')::int,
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


async def connect(database: Database, *, writes: bool = False) -> Connection:
    dsn = parse_dsn(database.url_for(writes=writes))
    connection = await Connection.open(dsn)
    try:
        [facts] = await connection.fetch_json(_FACTS, timeout=LOGIN_SECONDS)
        if facts["powers"] and not database.allow_privileged:
            raise Overprivileged(dsn.user, facts["powers"], writes=writes)
        if facts["version"] < 140_000:
            raise Failure(Code.DATABASE_UNAVAILABLE, "The server is older than PostgreSQL 14.", "Upgrade it.")
        settings = [text for pair in _settings(database, dsn, facts, writes=writes).items() for text in pair]
        # A pooler makes up its own process id. A writer's session is reset after each transaction.
        connection.is_dedicated = facts["pid"] == connection.backend_pid and not writes
        if connection.is_dedicated:
            step = Step(set_config(len(settings) // 2, is_local=False), settings)
            if error := (await connection.exchange([step], LOGIN_SECONDS)).error:
                raise statement_failed(error)
        else:
            connection.settings = settings
    except BaseException:
        await connection.close()
        raise
    return connection


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _settings(database: Database, dsn: Dsn, facts: Json, *, writes: bool) -> dict[str, str]:
    settings = dict(_PINNED)
    if schemas := database.schemas or [name.strip() for name in dsn.schema.split(",") if name]:
        settings["search_path"] = ", ".join(map(quote_name, schemas))
    if facts["on_linux"]:
        # Stops a statement that catches its cancellation, or whose gateway was killed.
        settings["client_connection_check_interval"] = "1000"
    if facts["is_superuser"] and not writes:
        settings["role"] = "pg_read_all_data"
    return settings
