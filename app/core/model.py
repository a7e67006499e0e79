"""Tenants, their databases and limits, and who is calling."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal
from uuid import UUID

from app.core.errors import Code, Failure, Owner, invalid, not_found


class Scope(StrEnum):
    DB_READ = "db:read"
    DB_WRITE = "db:write"
    PACKS = "packs"
    TASKS = "tasks"
    UPSTREAMS = "upstreams"
    ADMIN = "admin"


Role = Literal["reader", "writer", "admin"]
WriteMode = Literal["off", "confirm", "approve"]

UPSTREAM_SECONDS = 900
UPSTREAM_BYTES = 4_000_000

_READER = frozenset({Scope.DB_READ, Scope.PACKS, Scope.TASKS})
_WRITER = _READER | {Scope.DB_WRITE, Scope.UPSTREAMS}
ROLE_SCOPES: dict[Role, frozenset[Scope]] = {
    "reader": _READER,
    "writer": _WRITER,
    "admin": _WRITER | {Scope.ADMIN},
}


def own_scopes(names: Iterable[object]) -> frozenset[Scope]:
    """Leaves out foreign scopes, such as `openid`."""
    listed = list(names)
    return frozenset(scope for scope in Scope if scope in listed)


@dataclass(frozen=True, slots=True)
class Limits:
    actor_rate: int = 600
    tenant_rate: int = 6000
    max_rows: int = 1000
    max_result_bytes: int = 80_000
    timeout: float = 30
    connections: int = 10


_BOUNDS = {
    "actor_rate": (0, 1_000_000_000),
    "tenant_rate": (0, 1_000_000_000),
    "max_rows": (1, 1_000_000),
    "max_result_bytes": (1000, 16_000_000),
    "timeout": (0.01, 86_400),
    "connections": (1, 1000),
}


def check_limit(name: str, value: float) -> float:
    low, high = _BOUNDS[name]
    if not low <= value <= high:
        raise invalid(f"{name.replace('_', '-')} cannot be {value}.", f"Choose from {low:,} to {high:,}.")
    return value


@dataclass(frozen=True, slots=True)
class Database:
    name: str
    url: str = field(repr=False)
    write_url: str | None = field(default=None, repr=False)
    schemas: tuple[str, ...] = ()
    """If any, the database is confined to these."""
    allowed_functions: frozenset[str] = frozenset()
    identity_key: str | None = field(default=None, repr=False)
    allow_privileged: bool = False
    """Only for one developer's own login, in `gatepost stdio`."""
    hidden: tuple[str, ...] | None = ()
    """Columns that the reader must not read, as SQL names them. None where only the reader's grants say which."""
    revision: int = 0
    """Changes whenever it is stored, so that connections are opened anew and take their roles' latest settings."""
    next_password: str | None = field(default=None, repr=False)
    """While a rotation is unfinished, the reader's role has either this password or the one in `url`."""
    hidden_as: tuple[str, ...] = ()
    """Names that were given for hidden columns."""

    def url_for(self, *, writes: bool) -> str:
        return self.write_url if writes and self.write_url else self.url


@dataclass(frozen=True, slots=True)
class Upstream:
    name: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    allowed_tools: frozenset[str] = frozenset()
    """If any, only these are offered."""
    least_role: Role = "writer"
    timeout: float = UPSTREAM_SECONDS
    max_bytes: int = UPSTREAM_BYTES
    catalog: str | None = field(default=None, repr=False)
    """What it offers, as JSON. None until it has answered."""


@dataclass(frozen=True, eq=False)
class Tenant:
    """A snapshot. A change makes a new object, so caches keyed by it can never be stale."""

    id: UUID
    name: str
    limits: Limits = field(default_factory=Limits)
    databases: tuple[Database, ...] = ()
    writes: WriteMode = "confirm"
    tasks: bool = False
    suspended: bool = False
    packs: tuple[str, ...] = field(default=(), repr=False)
    """Each in its stored form."""
    upstreams: tuple[Upstream, ...] = ()

    def can_write(self, database: Database) -> bool:
        return self.writes != "off" and bool(database.write_url)

    def database(self, name: str | None) -> Database:
        for database in self.databases:
            if name is None or database.name == name:
                return database
        if not self.databases:
            message = f"Tenant {self.name} has no database."
            raise Failure(Code.NOT_FOUND, message, "An operator can add one with `gatepost db add`.").about(
                "no database"
            )
        raise not_found("database", name, f"Use one of: {', '.join(d.name for d in self.databases)}.")


@dataclass(frozen=True, slots=True)
class Caller:
    """Comes from the request's credential and from nothing else."""

    tenant: Tenant
    actor: str
    member_id: UUID
    """Stands for (tenant, actor), and is never shown to a client."""
    scopes: frozenset[Scope]
    credential: str
    """Names the credential in the audit log. It is not a secret."""
    is_agent: bool = False
    expires_at: float = float("inf")
    issuers: frozenset[UUID] = frozenset()
    """The members who had a hand in making the credential."""
    lineage: tuple[str, ...] = ()
    """The ids of the credential's token and of those that it was made from."""
    could_gain: frozenset[Scope] = frozenset()
    """Scopes that an OAuth client could get by asking the person again."""
    seen_by: frozenset[UUID] = frozenset()
    """Its issuers, and those from whom it was taken over."""

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant.id, self.tenant.name, self.actor, self.credential)

    def require(self, scope: Scope) -> None:
        if scope not in self.scopes:
            raise Failure(
                Code.FORBIDDEN,
                f"This needs the {scope} scope, which your credential lacks.",
                "Ask a tenant admin for a role or token that has it.",
                scope=scope,
            )
