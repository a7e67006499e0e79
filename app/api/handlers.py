"""Every route of the API. Each parses, calls one operation and shapes its answer."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from app.api import answers
from app.api.answers import Done, NewToken, Page
from app.api.endpoint import Endpoint, Handler
from app.api.paging import Paging, one, paged
from app.core.codec import Json
from app.core.durations import parse_duration
from app.core.errors import invalid
from app.core.names import fold
from app.core.spec import Spec
from app.core.text import counted
from app.manage import (
    approvals,
    databases,
    groups,
    keys,
    members,
    operators,
    packs,
    records,
    specs,
    tenants,
    tokens,
    upstreams,
)
from app.manage.apply import apply
from app.manage.export import export
from app.manage.operation import Manager
from app.manage.principal import Level

ENDPOINTS: list[Endpoint] = []


def route(method: str, path: str, level: Level, *, ends_access: bool = False) -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        ENDPOINTS.append(Endpoint(method, path, level, handler, ends_access))
        return handler

    return add


class TakeOver(Spec):
    take_over: bool | None = None
    """Whether the tokens that this admin issued to others keep working. Needed if there are any."""


class TokenSearch(Paging):
    actor: str | None = None
    """Only this member's. A member who is no admin must name themselves."""


class AuditSearch(Spec):
    after: str | None = None
    """The cursor of the page before. Without it, the log is read from its start."""
    limit: int = Field(100, ge=1, le=1000)
    tenant: str | None = None
    actor: str | None = None


class UsageSearch(Spec):
    since: str = "24h"
    grain: records.Grain = "hour"
    actor: str | None = None
    tool: str | None = None


class Decision(Spec):
    decision: Literal["approve", "deny"]
    note: str = ""


class OperatorTokenSpec(Spec):
    name: str
    expires: str = "90d"


@route("POST", "/apply", "operator")
async def apply_deployment(manager: Manager, body: specs.Application) -> specs.Applied:
    """Make the deployment match. The gateway reads no variable or file that a secret or pack names."""
    return await apply(manager, body)


@route("GET", "/export", "operator")
async def export_deployment(manager: Manager) -> answers.Export:
    """What is stored, with no secret in it."""
    return answers.Export.model_validate(await export(manager))


@route("GET", "/tenants", "operator")
async def list_tenants(manager: Manager, query: Paging) -> Page[answers.Tenant]:
    return paged(answers.Tenant, _with_limits(await tenants.listing(manager)), "name", query)


@route("GET", "/tenants/{tenant}", "operator")
async def get_tenant(manager: Manager, tenant: str) -> answers.Tenant:
    return one(answers.Tenant, _with_limits(await tenants.listing(manager, tenant)), "name", tenant)


@route("PUT", "/tenants/{tenant}", "operator")
async def put_tenant(manager: Manager, tenant: str, body: specs.TenantSettings) -> Done:
    """Add a tenant, or change or suspend it."""
    await tenants.put(manager, tenant, body)
    return Done()


@route("DELETE", "/tenants/{tenant}", "operator")
async def remove_tenant(manager: Manager, tenant: str) -> Done:
    await tenants.remove(manager, tenant)
    return Done()


@route("GET", "/tenants/{tenant}/members", "admin")
async def list_members(manager: Manager, tenant: str, query: Paging) -> Page[answers.Member]:
    return paged(answers.Member, await members.listing(manager, tenant), "actor", query)


@route("GET", "/tenants/{tenant}/members/{actor}", "admin")
async def get_member(manager: Manager, tenant: str, actor: str) -> answers.Member:
    return one(answers.Member, await members.listing(manager, tenant), "actor", actor)


@route("PUT", "/tenants/{tenant}/members/{actor}", "admin", ends_access=True)
async def put_member(manager: Manager, tenant: str, actor: str, query: TakeOver, body: specs.MemberSpec) -> Done:
    """Add a member, or change or suspend one."""
    await members.put(manager, tenant, actor, body, take_over=query.take_over)
    return Done()


@route("DELETE", "/tenants/{tenant}/members/{actor}", "admin", ends_access=True)
async def remove_member(manager: Manager, tenant: str, actor: str, query: TakeOver) -> Done:
    await members.remove(manager, tenant, actor, take_over=query.take_over)
    return Done()


@route("GET", "/tenants/{tenant}/members/{actor}/issued-tokens", "admin")
async def list_issued_tokens(manager: Manager, tenant: str, actor: str, query: Paging) -> Page[answers.IssuedToken]:
    """Other members' tokens that work only while this member is an admin."""
    return paged(answers.IssuedToken, await members.issued_by(manager, tenant, actor), "id", query)


@route("DELETE", "/members/{actor}", "operator")
async def remove_member_everywhere(manager: Manager, actor: str, query: TakeOver) -> Done:
    left = await members.remove_everywhere(manager, actor, take_over=query.take_over)
    return Done(notes=[f"Removed from {tenant}." for tenant in left])


@route("GET", "/tenants/{tenant}/tokens", "member", ends_access=True)
async def list_tokens(manager: Manager, tenant: str, query: TokenSearch) -> Page[answers.Token]:
    return paged(answers.Token, await tokens.listing(manager, tenant, query.actor), "id", query)


@route("POST", "/tenants/{tenant}/tokens", "member")
async def create_token(manager: Manager, tenant: str, body: specs.TokenSpec) -> NewToken:
    """What a member makes never exceeds or outlives the token that they used."""
    issued = await tokens.create(manager, tenant, body)
    return NewToken(id=issued.id, token=issued.secret)


@route("DELETE", "/tenants/{tenant}/tokens/{token_id}", "member", ends_access=True)
async def revoke_token(manager: Manager, tenant: str, token_id: str) -> Done:
    await tokens.revoke(manager, token_id, tenant)
    return Done()


@route("GET", "/tenants/{tenant}/groups", "operator")
async def list_groups(manager: Manager, tenant: str, query: Paging) -> Page[answers.Group]:
    return paged(answers.Group, await groups.listing(manager, tenant), "group", query)


@route("PUT", "/tenants/{tenant}/groups/{group}", "operator")
async def put_group(manager: Manager, tenant: str, group: str, query: TakeOver, body: specs.GroupSpec) -> Done:
    await groups.put(manager, tenant, group, body, take_over=query.take_over)
    return Done()


@route("DELETE", "/tenants/{tenant}/groups/{group}", "operator")
async def remove_group(manager: Manager, tenant: str, group: str, query: TakeOver) -> Done:
    await groups.remove(manager, tenant, group, take_over=query.take_over)
    return Done()


@route("GET", "/tenants/{tenant}/databases", "operator")
async def list_databases(manager: Manager, tenant: str, query: Paging) -> Page[answers.Database]:
    return paged(answers.Database, await databases.listing(manager, tenant), "name", query)


@route("GET", "/tenants/{tenant}/databases/{name}", "operator")
async def get_database(manager: Manager, tenant: str, name: str) -> answers.Database:
    return one(answers.Database, await databases.listing(manager, tenant), "name", name)


@route("PUT", "/tenants/{tenant}/databases/{name}", "operator")
async def put_database(manager: Manager, tenant: str, name: str, body: specs.DatabaseChange) -> Done:
    """Test a database, and add or change it."""
    return Done(notes=await databases.put(manager, tenant, name, body))


@route("DELETE", "/tenants/{tenant}/databases/{name}", "operator")
async def remove_database(manager: Manager, tenant: str, name: str) -> Done:
    return Done(notes=await databases.remove(manager, tenant, name))


@route("GET", "/tenants/{tenant}/databases/{name}/check", "operator")
async def check_database(manager: Manager, tenant: str, name: str) -> Done:
    """What its roles can reach."""
    return Done(notes=await databases.check(manager, tenant, name))


@route("POST", "/tenants/{tenant}/databases/{name}/identity-sql", "operator")
async def identity_sql(manager: Manager, tenant: str, name: str) -> answers.Text:
    """SQL that installs gatepost.actor(). It holds a secret key."""
    return answers.Text(text=await databases.identity_sql(manager, tenant, name))


@route("POST", "/tenants/{tenant}/databases/{name}/rotate", "operator")
async def rotate_database_password(manager: Manager, tenant: str, name: str) -> Done:
    """Give a provisioned reader a new password, with no failed call."""
    await databases.rotate(manager, tenant, name)
    return Done()


@route("GET", "/tenants/{tenant}/packs", "operator")
async def list_packs(manager: Manager, tenant: str, query: Paging) -> Page[answers.Pack]:
    return paged(answers.Pack, await packs.listing(manager, tenant), "name", query)


@route("GET", "/tenants/{tenant}/packs/{name}", "operator")
async def get_pack(manager: Manager, tenant: str, name: str) -> answers.Text:
    return answers.Text(text=await packs.text(manager, tenant, name))


@route("PUT", "/tenants/{tenant}/packs/{name}", "operator")
async def put_pack(manager: Manager, tenant: str, name: str, body: specs.PackSpec) -> Done:
    """Check a pack against the tenant's database, and add or replace it."""
    file = await packs.read(body)
    if file.pack.name != fold(name):
        raise invalid(f"The pack is called {file.pack.name}.", "Use that name in the path.")
    return Done(notes=await packs.put(manager, [tenant], file))


@route("DELETE", "/tenants/{tenant}/packs/{name}", "operator")
async def remove_pack(manager: Manager, tenant: str, name: str) -> Done:
    await packs.remove(manager, tenant, name)
    return Done()


@route("GET", "/tenants/{tenant}/upstreams", "operator")
async def list_upstreams(manager: Manager, tenant: str, query: Paging) -> Page[answers.Upstream]:
    return paged(answers.Upstream, await upstreams.listing(manager, tenant), "name", query)


@route("PUT", "/tenants/{tenant}/upstreams/{name}", "operator")
async def put_upstream(manager: Manager, tenant: str, name: str, body: specs.UpstreamSpec) -> Done:
    """Attach an upstream, or replace it."""
    return Done(notes=await upstreams.put(manager, tenant, name, body))


@route("DELETE", "/tenants/{tenant}/upstreams/{name}", "operator")
async def remove_upstream(manager: Manager, tenant: str, name: str) -> Done:
    await upstreams.remove(manager, tenant, name)
    return Done()


@route("GET", "/tenants/{tenant}/approvals", "admin")
async def list_approvals(manager: Manager, tenant: str, query: Paging) -> Page[answers.Approval]:
    """The writes that wait for an admin."""
    return paged(answers.Approval, await approvals.pending(manager, tenant), "id", query)


@route("POST", "/tenants/{tenant}/approvals/{approval_id}", "admin")
async def decide_approval(manager: Manager, tenant: str, approval_id: str, body: Decision) -> Done:
    """For a tenant's admin who is a person, and not for an operator."""
    await approvals.decide(manager, tenant, approval_id, approve=body.decision == "approve", note=body.note)
    return Done()


@route("GET", "/audit", "admin")
async def read_audit_log(manager: Manager, query: AuditSearch) -> answers.Records:
    """In the order of their ids, with none missed. An admin gets their own tenant's."""
    only = records.Filter(tenant=query.tenant or None, actor=query.actor or None)
    page = await records.read(manager, only, query.after, query.limit)
    return answers.Records(items=page.records, cursor=page.cursor, has_more=page.has_more)


@route("GET", "/tenants/{tenant}/usage", "admin")
async def get_usage(manager: Manager, tenant: str, query: UsageSearch) -> answers.Usage:
    """Sums for each period, each actor and each tool, and one that names none and has the total."""
    since = datetime.now(UTC) - parse_duration(query.since)
    rows = await records.totals(manager, tenant, query.grain, since, query.actor, query.tool)
    return answers.Usage.model_validate({"items": [dict(row) for row in rows]})


@route("POST", "/keys/rotate", "operator")
async def rotate_keys(manager: Manager) -> Done:
    """Encrypt every stored secret with the first secret key, and replace the signing keys."""
    return Done(notes=[f"Re-encrypted {counted(await keys.rotate(manager), 'secret')}."])


@route("GET", "/operator/tokens", "operator")
async def list_operator_tokens(manager: Manager, query: Paging) -> Page[answers.OperatorToken]:
    return paged(answers.OperatorToken, await operators.tokens(manager), "id", query)


@route("POST", "/operator/tokens", "operator")
async def create_operator_token(manager: Manager, body: OperatorTokenSpec) -> NewToken:
    """It never outlives the token that made it, and is revoked with that."""
    issued = await operators.create_token(manager, body.name, body.expires)
    return NewToken(id=issued.id, token=issued.secret)


@route("DELETE", "/operator/tokens/{token_id}", "operator")
async def revoke_operator_token(manager: Manager, token_id: str) -> Done:
    return Done(notes=[f"Revoked {each}." for each in await operators.revoke_token(manager, token_id)])


@route("GET", "/operator/sessions", "operator")
async def list_operator_sessions(manager: Manager, query: Paging) -> Page[answers.OperatorSession]:
    return paged(answers.OperatorSession, await operators.sessions(manager), "id", query)


@route("DELETE", "/operator/sessions/{session_id}", "operator")
async def end_operator_session(manager: Manager, session_id: str) -> Done:
    await operators.end_sessions(manager, session_id)
    return Done()


def _with_limits(listed: list[Json]) -> list[Json]:
    return [each | {"limits": {name: each[name] for name in specs.LimitsSpec.model_fields}} for each in listed]
