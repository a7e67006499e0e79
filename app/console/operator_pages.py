"""An operator's pages: every tenant, and everything that is attached to one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, fields
from functools import partial
from typing import cast, get_args
from uuid import UUID

from starlette.responses import Response

from app.console.account import setups
from app.console.console_request import ConsoleRequest, View, page
from app.console.team import chosen_role
from app.core.codec import Json
from app.core.errors import invalid
from app.core.model import Caller, Database, Limits, Tenant, Upstream, WriteMode
from app.core.parameters import Parameter
from app.features.packs import store
from app.features.packs.file import SHIPPED, SHIPPED_NAMES, PackFile
from app.features.upstreams import attaching
from app.postgres.driver.connection_setup import Overprivileged
from app.postgres.provision import registration
from app.store import databases, members, tenants, tokens, upstreams
from app.store.actions import record_action
from app.store.names import fold

Step = Callable[[ConsoleRequest, Tenant], Awaitable[Sequence[str] | None]]
"""Changes a tenant, and may return notes for the operator."""

_PAGE = 50
_SECRET_FIELDS = frozenset({"csrf", "action", "read_url", "write_url", "upstream_url", "headers", "pack_text"})


async def _tenants(visit: ConsoleRequest) -> Response:
    search, after = fold(visit.asked("search") or ""), visit.asked("after") or ""
    ids = await tenants.page(visit.control, search, after, _PAGE + 1)
    loaded = await tenants.load(visit.control, ids[:_PAGE])
    shown = [loaded[each] for each in ids if each in loaded]
    return visit.render(
        "all_tenants.html",
        tenants=shown,
        health=await visit.console.health.of(shown),
        upstreams=await upstreams.statuses(visit.control, ids),
        after=shown[-1].name if len(ids) > _PAGE else None,
    )


async def _add_tenant(visit: ConsoleRequest) -> Response:
    await tenants.add(visit.control, visit.sent("name"))
    tenant = await tenants.get(visit.control, visit.sent("name"))
    await _record(visit, tenant, "add tenant")
    return visit.done(f"/tenants/{tenant.name}", "added")


async def _tenant(visit: ConsoleRequest, notes: Sequence[str] = ()) -> Response:
    tenant = await _named(visit)
    return visit.render(
        "tenant.html",
        tenant=tenant,
        limits=asdict(tenant.limits),
        notes=notes,
        health=(await visit.console.health.of([tenant]))[tenant.name],
        databases=await databases.listing(visit.control, tenant.id),
        packs=await store.listing(visit.control, tenant.id),
        shipped=SHIPPED_NAMES,
        upstreams=await upstreams.listing(visit.control, tenant.id),
        members=await members.listing(visit.control, tenant.id),
    )


def _changing(step: Step) -> View:
    async def action(visit: ConsoleRequest) -> Response:
        tenant = await _named(visit)
        notes = await step(visit, tenant)
        await _record(visit, tenant, visit.sent("action").replace("_", " "))
        return await _tenant(visit, notes) if notes else visit.done(f"/tenants/{tenant.name}", "saved")

    return action


async def _set_limits(visit: ConsoleRequest, tenant: Tenant) -> None:
    limits = {
        each.name: Parameter(each.name, "integer" if each.type is int else "number", "").check(visit.sent(each.name))
        for each in fields(Limits)
    }
    writes = cast(WriteMode, visit.chosen("writes", get_args(WriteMode)))
    await tenants.change(visit.control, tenant.id, limits=limits, writes=writes, tasks=visit.sent("tasks") == "on")


async def _suspend(visit: ConsoleRequest, tenant: Tenant, *, suspended: bool) -> None:
    await tenants.change(visit.control, tenant.id, suspended=suspended)


async def _add_database(visit: ConsoleRequest, tenant: Tenant) -> list[str]:
    urls = visit.sent("read_url"), visit.sent("write_url").strip() or None
    database = Database(visit.sent("database_name"), *urls, _words(visit.sent("schemas")))
    try:
        reports = await registration.add(visit.control, tenant, database, provision="provision" in visit.form)
    except Overprivileged as refusal:
        refusal.hint = (
            "Give writes a role with fewer privileges." if refusal.writes else "Tick the box to create a reader."
        )
        raise
    return [line for report in reports for line in report.lines]


async def _add_pack(visit: ConsoleRequest, tenant: Tenant) -> list[str]:
    if text := visit.sent("pack_text"):
        label, content = "pack", text.encode()
    elif not visit.sent("shipped"):
        raise invalid("No pack was given.", "Choose a file, paste its YAML, or pick one that comes with Gatepost.")
    else:
        label = visit.chosen("shipped", SHIPPED_NAMES)
        content = (SHIPPED / f"{label}.yaml").read_bytes()
    return await store.add(visit.control, [tenant.name], await asyncio.to_thread(PackFile, label, content))


async def _add_upstream(visit: ConsoleRequest, tenant: Tenant) -> list[str]:
    headers = attaching.parse_headers(visit.sent("headers").splitlines())
    allowed = frozenset(_words(visit.sent("allowed_tools")))
    upstream = Upstream(visit.sent("upstream_name"), visit.sent("upstream_url"), headers, allowed, chosen_role(visit))
    return await attaching.add(visit.control, tenant, upstream, allow_http="allow_http" in visit.form)


async def _remove(remove: Callable[..., Awaitable[None]], visit: ConsoleRequest, tenant: Tenant) -> None:
    await remove(visit.control, tenant.id, visit.sent("name"))


async def _add_member(visit: ConsoleRequest) -> Response:
    tenant, actor = await _named(visit), visit.sent("newcomer")
    await members.add(visit.control, tenant.id, actor, chosen_role(visit), is_agent=visit.sent("kind") == "agent")
    await _record(visit, tenant, "add member")
    token = await tokens.create(visit.control, tenant.id, actor, label="first token")
    return visit.render("issued.html", actor=actor, back=f"/tenants/{tenant.name}", setups=setups(visit, token))


async def _named(visit: ConsoleRequest) -> Tenant:
    return await tenants.get(visit.control, visit.request.path_params["name"])


async def _record(visit: ConsoleRequest, tenant: Tenant, action: str) -> None:
    details: Json = {name: value for name, value in visit.form.items() if value and name not in _SECRET_FIELDS}
    operator = Caller(tenant, "(operator)", UUID(int=0), frozenset(), "console-link")
    await record_action(visit.control, operator, action, details)


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",") if word.strip())


routes = [
    page("/tenants", "operator", _tenants, add=_add_tenant),
    page(
        "/tenants/{name}",
        "operator",
        _tenant,
        set_limits=_changing(_set_limits),
        suspend=_changing(partial(_suspend, suspended=True)),
        resume=_changing(partial(_suspend, suspended=False)),
        add_database=_changing(_add_database),
        remove_database=_changing(partial(_remove, databases.remove)),
        add_pack=_changing(_add_pack),
        remove_pack=_changing(partial(_remove, store.remove)),
        add_upstream=_changing(_add_upstream),
        remove_upstream=_changing(partial(_remove, upstreams.remove)),
        add_member=_add_member,
    ),
]
