"""Who is managing, and the one rule for what they may do."""

import os
import pwd
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

from app.core.errors import Code, Failure, missing
from app.core.model import Caller, Scope
from app.core.names import fold

Level = Literal["member", "admin", "operator"]

OPERATOR = "(operator)"


@dataclass(frozen=True)
class Principal:
    credential: str
    """Names how they came in, for the audit log. It is not a secret."""
    caller: Caller | None = None
    """None for an operator."""
    address: str | None = None
    token_id: str | None = None
    """Of an operator's token."""

    @classmethod
    def member(cls, caller: Caller, address: str | None = None) -> Self:
        return cls(caller.credential, caller, address)

    @classmethod
    def at_command_line(cls) -> Self:
        user = str(os.getuid())
        with suppress(KeyError):  # A container's user may have no name.
            user = pwd.getpwuid(os.getuid()).pw_name
        return cls(f"cli:{user}")

    @property
    def actor(self) -> str:
        return self.caller.actor if self.caller else OPERATOR

    def require(self, level: Level, tenant: str | None) -> None:
        """An operator may do anything. A member cannot even tell whether another tenant exists."""
        if not self.caller:
            return
        if tenant is not None and fold(tenant) != self.caller.tenant.name:
            raise missing("tenant", tenant)
        if tenant is None or level == "operator":
            raise Failure(Code.FORBIDDEN, "Only an operator may do this.", "Ask one.")
        if level == "admin":
            self.caller.require(Scope.ADMIN)
