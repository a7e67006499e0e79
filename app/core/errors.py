"""Every way a request can fail."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Self
from uuid import UUID

# JSON-RPC codes that the SDK does not name.
REFUSED = -32000
RESOURCE_NOT_FOUND = -32002


class Code(StrEnum):
    """The stable `error` values of a failed call."""

    INVALID_ARGUMENTS = "invalid_arguments"
    READ_ONLY = "read_only"
    SQL_ERROR = "sql_error"
    TIMEOUT = "timeout"
    TOO_LARGE = "too_large"
    RATE_LIMITED = "rate_limited"
    BUSY = "busy"
    DATABASE_UNAVAILABLE = "database_unavailable"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    CONFIRMATION_INVALID = "confirmation_invalid"
    APPROVAL_PENDING = "approval_pending"
    OUTCOME_UNKNOWN = "outcome_unknown"
    LEASE_HELD = "lease_held"
    LEASE_LOST = "lease_lost"
    BLOCKED = "blocked"
    UPSTREAM_UNAVAILABLE = "upstream_unavailable"


class Failure(Exception):
    """An expected failure. The message names the cause and the hint names the next step."""

    topic = ""
    """What kind of failure it is. A face that has a better next step for it shows that in place of the hint."""

    def __init__(self, code: Code, message: str, hint: str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.details = details

    def __str__(self) -> str:
        return f"{self.message} {self.hint}"

    def about(self, topic: str) -> Self:
        self.topic = topic
        return self

    def advised(self, next_steps: Mapping[str, str]) -> str:
        return f"{self.message} {next_steps.get(self.topic, self.hint)}"

    def to_json(self) -> dict[str, Any]:
        return {"error": self.code, "message": self.message, "hint": self.hint, **self.details}


def invalid(message: str, hint: str) -> Failure:
    return Failure(Code.INVALID_ARGUMENTS, message, hint)


def not_found(kind: str, name: object, hint: str) -> Failure:
    return Failure(Code.NOT_FOUND, f"There is no {kind} {str(name)[:200]!r}.", hint).about(f"missing {kind}")


def missing(kind: str, name: object) -> Failure:
    return not_found(kind, name, "It may have been removed, or the name may be mistyped.")


class ProtocolError(Exception):
    """A JSON-RPC error. `status` is the HTTP status that carries it."""

    def __init__(self, code: int, message: str, data: Any = None, *, status: int = 200) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        self.status = status

    def to_json(self) -> dict[str, Any]:
        error = {"code": self.code, "message": self.message}
        return error if self.data is None else error | {"data": self.data}


class InsufficientScope(ProtocolError):
    """Tells an OAuth client to sign in again and ask for `scopes`."""

    def __init__(self, failure: Failure, scopes: Iterable[str]) -> None:
        super().__init__(REFUSED, f"{failure.message} Sign in again to grant it.", failure.to_json(), status=403)
        self.scopes = sorted(scopes)


class Owner(NamedTuple):
    """Whose a credential is, as far as that is known."""

    tenant_id: UUID | None = None
    tenant: str | None = None
    actor: str | None = None
    credential: str | None = None


class Unauthenticated(Exception):
    """A refused credential. `reason` is one word for logs and metrics."""

    def __init__(self, reason: str, message: str, *, status: int = 401, owner: Owner | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.status = status
        self.owner = owner


class ControlUnavailable(Exception):
    """The control database cannot be reached, so nothing can be authenticated or audited."""

    OUTCOME = "control_unavailable"
