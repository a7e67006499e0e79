"""Attaching an upstream, and keeping its catalog fresh."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from uuid import UUID

import orjson

from app.aio.budget import sender
from app.core.errors import ControlUnavailable, Failure, invalid
from app.core.model import Tenant, Upstream
from app.core.text import counted
from app.features.upstreams.catalog import fetch_catalog
from app.features.upstreams.checks import check_prefix
from app.features.upstreams.link import Link
from app.store import upstreams
from app.store.control import Control, Row
from app.store.signing_keys import Signer

REFRESH_SECONDS = 30
_CHECKS_AT_ONCE = 20


async def add(control: Control, tenant: Tenant, upstream: Upstream) -> list[str]:
    """Add or replace it. Returns notes for the operator."""
    check_prefix(upstream.name, (each.name for each in tenant.upstreams))
    catalog, problem = await _look(tenant.id, tenant.name, upstream, Signer(control, "assertion"))
    if problem and any(each.name == upstream.name and each.catalog for each in tenant.upstreams):
        raise invalid(problem, "The one that is attached stays as it is. To replace it anyway, remove it first.")
    await upstreams.save(control, tenant.id, replace(upstream, catalog=catalog), problem)
    if not catalog:
        return [f"Warning: {problem} Its tools will appear once it answers."]
    found = orjson.loads(catalog)
    missing = upstream.allowed_tools - {tool["name"] for tool in found["tools"]}
    return [
        *found["left_out"],
        *(f"Warning: it offers no tool {name}." for name in sorted(missing)),
        f"It speaks {found['version']}, with {counted(len(found['tools']), 'tool')} "
        f"and {counted(len(found['prompts']), 'prompt')}.",
    ]


class Refresher:
    def __init__(self, control: Control, signer: Signer) -> None:
        self._control = control
        self._signer = signer
        self._checks: dict[asyncio.Task[None], int] = {}

    async def start_due(self) -> None:
        for row in await upstreams.take_due(self._control, REFRESH_SECONDS, _CHECKS_AT_ONCE - len(self._checks)):
            if row["id"] not in self._checks.values():  # One that hangs falls due again before its check ends.
                check = asyncio.create_task(self._refresh(row))
                self._checks[check] = row["id"]
                check.add_done_callback(self._checks.pop)

    async def stop(self) -> None:
        for check in self._checks:
            check.cancel()
        await asyncio.gather(*self._checks, return_exceptions=True)

    async def _refresh(self, row: Row) -> None:
        upstream = upstreams.from_row(self._control, row)
        sender.set(row["tenant_id"])
        with suppress(ControlUnavailable):
            found = await _look(row["tenant_id"], row["tenant"], upstream, self._signer)
            await upstreams.record_check(self._control, row, *found)


async def _look(tenant_id: UUID, tenant: str, upstream: Upstream, signer: Signer) -> tuple[str | None, str | None]:
    """Its catalog, or else the problem."""
    link = Link(tenant_id, tenant, upstream, signer)
    try:
        return await fetch_catalog(link), None
    except Failure as failure:
        return None, failure.message
    finally:
        await link.close()
