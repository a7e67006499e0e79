"""Reading the audit log, and the usage that is summed from it."""

import math
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import datetime

from app.core.codec import Json
from app.core.model import Caller
from app.core.names import fold
from app.manage import tokens
from app.manage.operation import Manager
from app.store import audit, audit_feed, usage
from app.store.audit import PAGE as PAGE
from app.store.audit import Filter as Filter
from app.store.audit import Found
from app.store.audit import Position as Position
from app.store.control import Row
from app.store.usage import Grain as Grain


async def newest(
    manager: Manager, only: Filter, limit: int, before: Position | None = None, timeout: float = math.inf
) -> Found:
    """With a timeout, which is for a page, long arguments are cut too."""
    allowed = _allowed(manager, only)
    return await audit.newest(manager.control, allowed, limit, before, timeout, cut_arguments=timeout < math.inf)


def oldest_first(manager: Manager, only: Filter, at_once: int = PAGE) -> AsyncIterator[list[Json]]:
    return audit.oldest_first(manager.control, _allowed(manager, only), at_once)


async def read(manager: Manager, only: Filter, after: str | None, limit: int) -> audit_feed.Page:
    """From a cursor, with no record missed."""
    return await audit_feed.read(manager.control, _allowed(manager, only), after, limit)


def follow(manager: Manager, only: Filter, after: str) -> AsyncIterator[Json]:
    return audit_feed.follow(manager.control, _allowed(manager, only), after)


async def latest_cursor(manager: Manager) -> str:
    manager.principal.require("operator", None)
    return await audit_feed.latest_cursor(manager.control)


async def own(manager: Manager, caller: Caller, limit: int, timeout: float) -> tuple[list[Json], list[Json]]:
    """A member's latest calls, and their failed sign-ins."""
    credential = caller.credential if await tokens.is_narrowed(manager, caller) else None
    only = Filter(caller.tenant.name, caller.tenant.id, caller.actor, credential=credential)
    found = await audit.newest(manager.control, only, limit, timeout=timeout, cut_arguments=True)
    return found.records, await audit.failed_sign_ins(manager.control, only, limit // 5)


async def totals(
    manager: Manager, tenant: str, grain: Grain, since: datetime, actor: str | None, tool: str | None
) -> list[Row]:
    return await usage.totals(manager.control, await manager.tenant_id("admin", tenant), grain, since, actor, tool)


def _allowed(manager: Manager, only: Filter) -> Filter:
    """A member's filter is held to their tenant, and not to an earlier one of the same name."""
    only = replace(only, tenant=only.tenant and fold(only.tenant), actor=only.actor and fold(only.actor))
    if caller := manager.principal.caller:
        manager.principal.require("admin", only.tenant or caller.tenant.name)
        return replace(only, tenant=caller.tenant.name, tenant_id=caller.tenant.id)
    return only
