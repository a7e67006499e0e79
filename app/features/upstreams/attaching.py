"""Attaching an upstream, and keeping its catalog fresh."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit
from uuid import UUID

import httpx2
import orjson

from app.aio.budget import sender
from app.core.errors import ControlUnavailable, Failure, invalid
from app.core.model import Tenant, Upstream
from app.core.settings import is_secure
from app.core.text import counted
from app.features.upstreams.catalog import fetch_catalog
from app.features.upstreams.link import Link
from app.store import upstreams
from app.store.control import Control, Row
from app.store.names import check_name
from app.store.signing_keys import Signer

REFRESH_SECONDS = 30
_CHECKS_AT_ONCE = 20
_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)
_OWN_HEADERS = re.compile(r"mcp-.*|gatepost-.*|content-.*|accept(-encoding)?|transfer-encoding|connection")


def parse_headers(lines: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in filter(str.strip, lines):
        if not (match := _HEADER.fullmatch(line)):
            raise invalid("A header is not a name, a colon and ASCII text.", "Write it as 'Authorization: Bearer ...'.")
        if _OWN_HEADERS.fullmatch(name := match[1].lower()):
            raise invalid(f"The gateway sets the header {name} itself.", "Leave it out.")
        headers[name] = match[2]
    return headers


async def add(control: Control, tenant: Tenant, upstream: Upstream, *, allow_http: bool = False) -> list[str]:
    """Add or replace it. Returns notes for the operator."""
    upstream = replace(upstream, name=check_name("upstream", upstream.name), url=upstream.url.strip())
    _check(upstream, allow_http=allow_http)
    _check_prefix(upstream.name, tenant)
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


def _check_prefix(name: str, tenant: Tenant) -> None:
    """Or `db` could list `prod_query`, and get the calls that were meant for `db_prod`."""
    for other in (each.name for each in tenant.upstreams):
        if name.startswith(f"{other}_") or other.startswith(f"{name}_"):
            raise invalid(f"The tools of {name} could clash with those of {other}.", "Use a hyphen, or another name.")


def _check(upstream: Upstream, *, allow_http: bool) -> None:
    try:
        url = httpx2.URL(upstream.url)
        # httpx2 would find a bad port or host label only when it connects.
        _ = urlsplit(upstream.url).port, url.raw_host.decode().encode("idna")
    except (httpx2.InvalidURL, ValueError):
        raise invalid("The URL is not valid.", "Give one such as https://tools.example.com/mcp.") from None
    if not is_secure(upstream.url, allow_http=allow_http):
        raise invalid(
            "An upstream's URL must be https://, unless it is on loopback.", "On a private network, allow HTTP."
        )
    if url.userinfo:
        raise invalid("The URL holds a user name or password.", "Give them in an Authorization header.")
    if not (0 < upstream.timeout <= 86_400 and 1000 <= upstream.max_bytes <= 64_000_000):
        raise invalid(
            "A limit is out of range.", "The timeout goes up to 86,400 s, and the size from 1,000 to 64,000,000."
        )
