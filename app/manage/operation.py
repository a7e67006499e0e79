"""The frame of every operation: authorize, and then change and audit in one transaction."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal
from uuid import UUID

from app.core.codec import Json
from app.core.errors import Code, Failure, Owner
from app.core.names import fold
from app.core.text import as_text
from app.manage.principal import Level, Principal
from app.store import members, tenants
from app.store.actions import record_action
from app.store.control import Control

State = Callable[[Control, UUID], Awaitable[Json | None]]
"""What a tenant has stored about an operation's subject, with no secret in it. None if there is no such thing."""

Area = Literal["access", "attachments"]
"""Changes in one area of a tenant take turns. Attaching can wait for a distant server, and ending access must not."""


@dataclass
class Operation:
    action: str
    control: Control
    """The transaction."""
    tenant_id: UUID
    before: Json | None
    also: Json = field(default_factory=dict)
    """What else to record, which the state does not show."""


@dataclass(frozen=True)
class Manager:
    control: Control
    principal: Principal

    async def tenant_id(self, level: Level, tenant: str) -> UUID:
        self.principal.require(level, tenant)
        caller = self.principal.caller
        return caller.tenant.id if caller else await tenants.find(self.control, tenant)

    async def tenant_or_all(self, level: Level, tenant: str | None) -> UUID | None:
        self.principal.require(level, tenant)
        return None if tenant is None else await self.tenant_id(level, tenant)

    @asynccontextmanager
    async def changing(
        self, action: str, level: Level, tenant: str, subject: Json, state: State, area: Area = "access"
    ) -> AsyncIterator[Operation]:
        """Whatever the block changes is committed with its audit record, or not at all."""
        tenant_id = await self.tenant_id(level, tenant)
        async with self.control.transaction() as transaction:
            await transaction.lock(f"{area} {tenant_id}")
            await self._check_still(transaction, level, tenant)
            operation = Operation(action, transaction, tenant_id, await state(transaction, tenant_id))
            yield operation
            after = await state(transaction, tenant_id)
            if operation.also or after != operation.before:
                details = subject | difference(operation.before, after) | operation.also
                await self.record(transaction, operation.action, details, tenant_id, fold(tenant))

    @asynccontextmanager
    async def as_operator(self) -> AsyncIterator[Control]:
        """A transaction for a change that belongs to no existing tenant. The block calls `record`."""
        self.principal.require("operator", None)
        async with self.control.transaction() as transaction:
            yield transaction

    async def record(
        self, transaction: Control, action: str, details: Json, tenant_id: UUID | None = None, tenant: str | None = None
    ) -> None:
        who = Owner(tenant_id, tenant, self.principal.actor, self.principal.credential)
        await record_action(transaction, who, action, details, self.principal.address)

    async def _check_still(self, transaction: Control, level: Level, tenant: str) -> None:
        """Things may have changed while this waited. Two admins could otherwise remove each other."""
        await tenants.find(transaction, tenant)
        if (caller := self.principal.caller) and level == "admin":
            own = await members.get(transaction, caller.tenant.id, caller.actor)
            if not own or own["role"] != "admin" or own["suspended"]:
                raise Failure(Code.FORBIDDEN, "You are no longer an admin.", "Ask another admin, or an operator.")


def difference(before: Json | None, after: Json | None) -> Json:
    if before and after:
        changed = [key for key in after if before.get(key) != after[key]]
        before, after = ({key: side.get(key) for key in changed} for side in (before, after))
    return {"before": before, "after": after}


def row_named(listing: list[Json], name: str) -> Json | None:
    """As a state: without what only says whose it is."""
    found = (each for each in listing if each["name"] == fold(name))
    return next(({key: each[key] for key in each if key not in {"tenant", "name"}} for each in found), None)


def changes_in(before: Json, after: Json) -> list[str]:
    """In words, for a person."""
    return [f"{key} {as_text(before[key])} -> {as_text(value)}" for key, value in after.items() if before[key] != value]
