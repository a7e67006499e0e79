"""PostgreSQL connection strings as people paste them. No message here quotes any part of one."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from app.core.errors import Failure, invalid
from app.core.settings import LOOPBACK_HOSTS

SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_MAX_CHARS = 8192
_SCHEME = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_LOCATION = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.%~-]*))(?::(?P<port>\d*))?"
    r"(?:/(?P<dbname>[^?@#]*))?(?:\?(?P<query>[\w.-]+=[^#]*)?)?"
)
_KEYWORD = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*|$))\s*", re.DOTALL)
# `DATABASE_URL=...` from a .env file, or `psql '...'` from a provider's dashboard.
_WRAPPER = re.compile(r"""(?:(?:export\s+)?[A-Z_]*URL\s*=\s*|psql\s+)?(["']?)(.*)\1""", re.DOTALL)
_PSQL_FLAGS = {"-h": "host", "-p": "port", "-d": "dbname", "-U": "user"}
_PSQL_OPTIONS = re.compile(r"(?:-[hpdU]\s+\S+(?:\s+|$))+")
_FILES = ("sslrootcert", "sslcert", "sslkey")
_OPTIONS = ("sslmode", "channel_binding", "options", "schema", "timezone", *_FILES)
_KEPT = {"host", "port", "user", "password", "dbname", "ssl", "sslaccept", "gssencmode", *_OPTIONS}
_ALIASES = {
    "database": "dbname",
    "username": "user",
    "currentschema": "schema",
    "search_path": "schema",
    "channelbinding": "channel_binding",
}
# These tune another client's pool or sockets, and change nothing about what is reached.
_IGNORED = re.compile(
    r"(connect|pool|socket|statement|tcp_user)_timeout|keepalives\w*|pgbouncer|connection_limit"
    r"|(fallback_)?application_?name|\w*statement_cache_size|sslnegotiation|sslsni|supa"
    r"|client_encoding|target_session_attrs|pool_\w+|uselibpqcompat|workaround"
)


@dataclass(frozen=True, slots=True)
class Dsn:
    host: str
    port: int
    user: str
    dbname: str
    password: str = field(default="", repr=False)
    sslmode: str = "prefer"
    sslrootcert: str = ""
    sslcert: str = ""
    sslkey: str = ""
    options: str = ""
    schema: str = ""
    timezone: str = ""
    channel_binding: str = ""
    """`require`, or empty."""

    @property
    def is_socket(self) -> bool:
        return self.host.startswith("/")

    @property
    def is_local(self) -> bool:
        return _is_local(self.host)

    @property
    def may_skip_tls(self) -> bool:
        return self.sslmode in {"prefer", "allow"}

    @property
    def address(self) -> str:
        return f"{self.user}@{self.host}:{self.port}/{self.dbname}"

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host and "/" not in self.host else quote(self.host, safe="")
        query = urlencode({name: getattr(self, name) for name in _OPTIONS if getattr(self, name)}, quote_via=quote)
        user, password, dbname = (quote(part, safe="") for part in (self.user, self.password, self.dbname))
        return f"postgresql://{user}:{password}@{host}:{self.port}/{dbname}?{query}"


def with_password(url: str, password: str) -> str:
    return replace(parse_dsn(url), password=password).url


def parse_dsn(text: str, *, default_user: str = "", verify_remote: bool = False) -> Dsn:
    """With `verify_remote`, a server on another host is verified unless the text itself chooses less."""
    if len(text) > _MAX_CHARS or "\0" in unquote(text):
        raise _unreadable("it is too long or holds a NUL character")
    text = _WRAPPER.sub(r"\2", text.removeprefix("\ufeff").strip(), count=1)
    fields = {}
    for given, value in _given_fields(text).items():
        name = _ALIASES.get(given.lower(), given.lower())
        if name not in _KEPT and not _IGNORED.fullmatch(name):
            raise _unreadable("it has an option that Gatepost does not know (see docs/databases.md)")
        if name in _KEPT and value:
            fields[name] = value

    port, user = fields.pop("port", "5432"), fields.pop("user", default_user)
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65_536:
        raise _unreadable("its port is not a number from 1 to 65535")
    if not user:
        raise _unreadable("it names no user")
    if not re.fullmatch(r"/.*|[\w.-]+|[0-9a-fA-F:.]+", fields.setdefault("host", "localhost")):
        raise _unreadable("it must name exactly one host")
    fields["sslmode"] = _ssl_mode(fields, verify=verify_remote and not _is_local(fields["host"]))
    fields.pop("ssl", None)
    fields.pop("sslaccept", None)
    if _is_required(fields, "gssencmode"):
        raise _unreadable("it requires GSSAPI encryption, which Gatepost lacks (use sslmode=verify-full)")
    if _is_required(fields, "channel_binding"):
        fields["channel_binding"] = "require"
    fields |= {name: str(Path(fields[name]).absolute()) for name in _FILES if fields.get(name, "system") != "system"}
    return _storable(Dsn(port=int(port), user=user, dbname=fields.pop("dbname", user), **fields))


def _storable(dsn: Dsn) -> Dsn:
    """Its URL is what gets stored and read again, and percent-encoding makes that longer than what was given."""
    try:
        if len(dsn.url) > _MAX_CHARS:
            raise _unreadable("it is too long")
    except UnicodeEncodeError:
        raise _unreadable("it is not UTF-8 text") from None
    return dsn


def _is_local(host: str) -> bool:
    return host.startswith("/") or host.lower() in LOOPBACK_HOSTS


def _is_required(fields: dict[str, str], name: str) -> bool:
    """Takes the option out of `fields`."""
    choice = fields.pop(name, "prefer").lower()
    if choice not in {"disable", "prefer", "require"}:
        raise _unreadable(f"its {name} is not one of disable, prefer, require")
    return choice == "require"


def _ssl_mode(fields: dict[str, str], *, verify: bool) -> str:
    verify = verify or fields.get("sslrootcert") == "system"
    mode = fields.get("sslmode", fields.get("ssl", "verify-full" if verify else "prefer")).lower()
    if mode in {"true", "1"}:
        # JDBC and node-postgres verify with this, so it is no choice of less.
        mode = "verify-full" if verify and fields.get("sslaccept") != "accept_invalid_certs" else "require"
    mode = {"no-verify": "require", "false": "disable", "0": "disable"}.get(mode, mode)
    if mode not in SSL_MODES:
        raise _unreadable(f"its sslmode is not one of {', '.join(SSL_MODES)}")
    if fields.get("sslaccept") == "strict" and mode != "disable":
        mode = "verify-full"  # Prisma's way to ask for it.
    if fields.get("sslrootcert") == "system" and mode != "verify-full":
        raise _unreadable("sslrootcert=system needs sslmode=verify-full")
    return mode


def _given_fields(text: str) -> dict[str, str]:
    if scheme := _SCHEME.match(text):
        return _url_fields(text[scheme.end() :])
    if _PSQL_OPTIONS.fullmatch(text):
        words = text.split()
        return {_PSQL_FLAGS[flag]: value.strip("'\"") for flag, value in zip(words[::2], words[1::2], strict=True)}
    return _keyword_fields(text)


def _url_fields(rest: str) -> dict[str, str]:
    # A pasted password may hold a raw @, / or #, and a query may hold an @ too. The right place to
    # split is the last @ that leaves a well-formed location, unless that @ lies inside a query.
    splits = [at for at, char in enumerate(rest) if char == "@"]
    if re.match(r"[\w.%\[\]-]*(:\d*)?(/[^?@]*)?\?([\w.-]+=[^&@]*&)*(user|host|password|sslmode)=", rest):
        splits = []
    for at in splits or [-1]:
        location = _LOCATION.fullmatch(rest[at + 1 :])
        if location and (at < 0 or at == splits[-1] or location["query"]):
            break
    else:
        raise _unreadable("its host, port or database is malformed")
    user, _, password = rest[: max(at, 0)].partition(":")
    fields = {
        "user": user,
        "password": password,
        "host": location["ipv6"] or location["host"],
        "port": location["port"] or "",
        "dbname": location["dbname"] or "",
    }
    for pair in filter(None, (location["query"] or "").split("&")):
        name, _, value = pair.partition("=")
        fields[name] = value.replace("+", " ") if name == "options" else value
    return {name: unquote(value) for name, value in fields.items()}


def _keyword_fields(text: str) -> dict[str, str]:
    fields, position = {}, 0
    while match := _KEYWORD.match(text, position):
        fields[match[1]] = re.sub(r"\\(.)", r"\1", match[2] or match[3] or "")
        position = match.end()
    if not fields or position < len(text):
        raise _unreadable("it is neither a postgresql:// URL nor key=value pairs")
    return fields


def _unreadable(reason: str) -> Failure:
    return invalid(
        f"The connection string cannot be read: {reason}.",
        "Write it as postgresql://USER:PASSWORD@HOST:5432/DATABASE, with special characters percent-encoded.",
    )
