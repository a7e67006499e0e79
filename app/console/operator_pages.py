"""An operator's pages: every tenant, and everything that is attached to one."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from functools import partial

from starlette.responses import Response

from app.console.account import setups
from app.console.console_request import ConsoleRequest, View, page
from app.console.team import chosen_role, newcomer
from app.core.errors import invalid, missing
from app.core.names import fold
from app.core.spec import checked
from app.features.packs.file import SHIPPED_NAMES
from app.features.upstreams.checks import parse_headers
from app.manage import databases, members, packs, tenants, tokens, upstreams
from app.manage.specs import DatabaseChange, LimitsSpec, MemberSpec, PackSpec, TenantSettings, TokenSpec, UpstreamSpec
from app.postgres.driver.connection_setup import Overprivileged

Step = Callable[[ConsoleRequest, str], Awaitable[Sequence[str] | None]]
"""Changes the named tenant, and may return notes for the operator."""

_PAGE = 50


async def _tenants(visit: ConsoleRequest) -> Response:
    found = await tenants.page(visit.manager, visit.asked("search") or "", visit.asked("after") or "", _PAGE + 1)
    shown = found[:_PAGE]
    return visit.render(
        "all_tenants.html",
        tenants=shown,
        health=await visit.console.health.of(shown),
        upstreams=await upstreams.statuses(visit.manager, shown),
        after=shown[-1].name if len(found) > _PAGE else None,
    )


async def _add_tenant(visit: ConsoleRequest) -> Response:
    await tenants.add(visit.manager, visit.sent("name"))
    return visit.done(f"/tenants/{fold(visit.sent('name'))}", "added")


async def _tenant(visit: ConsoleRequest, notes: Sequence[str] = ()) -> Response:
    manager = visit.manager
    tenant = await tenants.get(manager, _named(visit))
    return visit.render(
        "tenant.html",
        tenant=tenant,
        limits=asdict(tenant.limits),
        notes=notes,
        health=(await visit.console.health.of([tenant]))[tenant.name],
        databases=await databases.listing(manager, tenant.name),
        dependants={each.name: await databases.dependants(manager, tenant, each.name) for each in tenant.databases},
        packs=await packs.listing(manager, tenant.name),
        shipped=SHIPPED_NAMES,
        upstreams=await upstreams.listing(manager, tenant.name),
        members=await members.listing(manager, tenant.name),
    )


def _changing(step: Step, outcome: str = "Saved.") -> View:
    async def action(visit: ConsoleRequest) -> Response:
        notes = await step(visit, _named(visit))
        return await _tenant(visit, [outcome, *notes]) if notes else visit.done(f"/tenants/{_named(visit)}", "saved")

    return action


async def _set_limits(visit: ConsoleRequest, tenant: str) -> None:
    limits = {name: visit.sent(name) for name in LimitsSpec.model_fields}
    settings = checked(TenantSettings, limits=limits, writes=visit.sent("writes"), tasks=visit.sent("tasks") == "on")
    await tenants.change(visit.manager, tenant, settings)


async def _suspend(visit: ConsoleRequest, tenant: str, *, suspended: bool) -> None:
    await tenants.change(visit.manager, tenant, TenantSettings(suspended=suspended))


async def _add_database(visit: ConsoleRequest, tenant: str) -> list[str]:
    spec = DatabaseChange(
        url=visit.sent("read_url"),
        write_url=visit.sent("write_url"),
        schemas=_words(visit.sent("schemas")),
        provision="provision" in visit.form,
    )
    try:
        return await databases.put(visit.manager, tenant, visit.sent("database_name"), spec, is_new=True)
    except Overprivileged as refusal:
        refusal.hint = (
            "Give writes a role with fewer privileges." if refusal.writes else "Tick the box to create a reader."
        )
        raise


async def _make_default(visit: ConsoleRequest, tenant: str) -> list[str]:
    return await databases.put(visit.manager, tenant, visit.sent("name"), DatabaseChange(default=True), is_new=False)


async def _add_pack(visit: ConsoleRequest, tenant: str) -> list[str]:
    if not (visit.sent("pack_text") or visit.sent("shipped")):
        raise invalid("No pack was given.", "Choose a file, paste its YAML, or pick one that comes with Gatepost.")
    text = visit.sent("pack_text")
    file = await packs.read(PackSpec(text=text) if text else PackSpec(file=visit.chosen("shipped", SHIPPED_NAMES)))
    return await packs.put(visit.manager, [tenant], file, replace="replace" in visit.form)


async def _add_upstream(visit: ConsoleRequest, tenant: str) -> list[str]:
    spec = UpstreamSpec(
        url=visit.sent("upstream_url"),
        headers=dict(parse_headers(visit.sent("headers").splitlines())),
        tools=_words(visit.sent("allowed_tools")),
        role=chosen_role(visit),
        allow_http="allow_http" in visit.form,
    )
    return await upstreams.put(
        visit.manager, tenant, visit.sent("upstream_name"), spec, replace="replace" in visit.form
    )


async def _remove(
    remove: Callable[..., Awaitable[list[str] | None]], visit: ConsoleRequest, tenant: str
) -> list[str] | None:
    return await remove(visit.manager, tenant, visit.sent("name"))


async def _add_member(visit: ConsoleRequest) -> Response:
    actor, spec = newcomer(visit)
    await members.add(visit.manager, _named(visit), actor, spec)
    return await _with_token(visit, actor, "first token")


async def _restore_admin(visit: ConsoleRequest) -> Response:
    actor = visit.sent("admin")
    if fold(actor) not in await members.colleagues(visit.manager, _named(visit)):
        raise missing("member", actor)
    await members.put(visit.manager, _named(visit), actor, MemberSpec(role="admin", suspended=False))
    return await _with_token(visit, actor, "restored access")


async def _with_token(visit: ConsoleRequest, actor: str, label: str) -> Response:
    issued = await tokens.create(visit.manager, _named(visit), TokenSpec(actor=actor, label=label))
    return visit.render(
        "issued.html", actor=actor, back=f"/tenants/{_named(visit)}", setups=setups(visit, issued.secret)
    )


def _named(visit: ConsoleRequest) -> str:
    return fold(visit.request.path_params["name"])


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


routes = [
    page("/tenants", "operator", _tenants, add=_add_tenant),
    page(
        "/tenants/{name}",
        "operator",
        _tenant,
        set_limits=_changing(_set_limits),
        suspend=_changing(partial(_suspend, suspended=True)),
        resume=_changing(partial(_suspend, suspended=False)),
        add_database=_changing(_add_database, "Added."),
        make_default=_changing(_make_default),
        remove_database=_changing(partial(_remove, databases.remove), "Removed."),
        add_pack=_changing(_add_pack, "Added."),
        remove_pack=_changing(partial(_remove, packs.remove)),
        add_upstream=_changing(_add_upstream, "Added."),
        remove_upstream=_changing(partial(_remove, upstreams.remove)),
        add_member=_add_member,
        restore_admin=_restore_admin,
    ),
]
