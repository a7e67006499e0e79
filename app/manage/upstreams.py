"""A tenant's upstream servers."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from urllib.parse import urlsplit
from uuid import UUID

from app.core.codec import Json
from app.core.errors import Code, Failure
from app.core.model import Tenant, Upstream
from app.core.names import check_name, fold
from app.features.upstreams.checks import check_address, parse_headers
from app.manage.operation import Manager, Operation, changes_in
from app.manage.secrets import given_or_kept
from app.manage.specs import UpstreamSpec
from app.store import tenants, upstreams
from app.store.control import Control, Row


async def listing(manager: Manager, tenant: str | None) -> list[Json]:
    return await upstreams.listing(manager.control, await manager.tenant_or_all("operator", tenant))


async def statuses(manager: Manager, owners: Sequence[Tenant]) -> list[Row]:
    manager.principal.require("operator", None)
    return await upstreams.statuses(manager.control, [each.id for each in owners])


async def put(manager: Manager, tenant: str, name: str, spec: UpstreamSpec, *, replace: bool = True) -> list[str]:
    """Returns notes for the operator."""
    from app.features.upstreams import attaching  # The SDK takes a second to import, and only this needs it.

    async with _changing(manager, "add upstream", tenant, name) as operation:
        owner = await tenants.get(operation.control, tenant)
        old = next((each for each in owner.upstreams if each.name == fold(name)), None)
        new, notes = changed(old, name, spec), []
        if old:
            operation.action = "replace upstream"
            if replaced := _secrets_changed(old, new):
                operation.also["secrets_changed"] = replaced
            changes = "; ".join(differences(old, new)) or "nothing changes"
            notes.append(f"This replaces the upstream {old.name} of {owner.name}: {changes}.")
            if not replace:
                raise Failure(Code.BLOCKED, notes[0], "Say that it is to be replaced.").about("replacement")
        return notes + await attaching.add(operation.control, owner, new)


def changed(old: Upstream | None, name: str, spec: UpstreamSpec) -> Upstream:
    url = given_or_kept(spec.url, old.url if old else None) or ""
    # A stored credential is never sent to another address.
    kept = old.headers if old and old.url == url else {}
    lines = [f"{key}: {given_or_kept(value, kept.get(key.strip().lower()))}" for key, value in spec.headers.items()]
    new = Upstream(
        name=check_name("upstream", name),
        url=url,
        headers=parse_headers(lines),
        allowed_tools=frozenset(spec.tools),
        least_role=spec.role,
        timeout=spec.timeout,
        max_bytes=spec.max_bytes,
    )
    check_address(new, allow_http=spec.allow_http)
    return new


def differences(old: Upstream, new: Upstream) -> list[str]:
    return [*changes_in(_shown(old), _shown(new)), *(f"new {each}" for each in _secrets_changed(old, new))]


async def remove(manager: Manager, tenant: str, name: str) -> None:
    async with _changing(manager, "remove upstream", tenant, name) as operation:
        await upstreams.remove(operation.control, operation.tenant_id, name)


def _secrets_changed(old: Upstream, new: Upstream) -> list[str]:
    return [key for key in ("url", "headers") if getattr(old, key) != getattr(new, key)]


def _shown(upstream: Upstream) -> Json:
    return {
        "host": urlsplit(upstream.url).netloc,
        "headers": sorted(upstream.headers),
        "tools": sorted(upstream.allowed_tools),
        "role": upstream.least_role,
        "timeout": upstream.timeout,
        "max_bytes": upstream.max_bytes,
    }


def _changing(manager: Manager, action: str, tenant: str, name: str) -> AbstractAsyncContextManager[Operation]:
    return manager.changing(action, "operator", tenant, {"upstream": fold(name)}, partial(_state, name), "attachments")


async def _state(name: str, control: Control, tenant_id: UUID) -> Json | None:
    attached = (await upstreams.load(control, [tenant_id]))[tenant_id]
    return next((_shown(each) for each in attached if each.name == fold(name)), None)
