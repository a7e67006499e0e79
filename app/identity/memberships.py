"""Which tenants a person from an identity provider belongs to."""

from typing import NamedTuple
from uuid import UUID

from app.control import members
from app.control.database import Control, Row
from app.core.errors import Unauthenticated
from app.core.model import ROLE_SCOPES, Role
from app.identity.person import Person

_MEMBERS = """
select m.id, m.tenant_id, t.name as tenant, m.actor, m.role, m.origin, i.subject is not null as is_tied
from member m join tenant t on t.id = m.tenant_id
left join member_identity i on i.member_id = m.id and i.issuer = $1
where m.id in (select member_id from member_identity where issuer = $1 and subject = $2
               union select id from member where actor = any($3))
  and (i.subject is null or i.subject = $2)
order by m.created_at"""
_MAPPINGS = """select t.id as tenant_id, t.name as tenant, role
               from group_mapping g join tenant t on t.id = g.tenant_id where g.name = any($1)"""


class Membership(NamedTuple):
    tenant_id: UUID
    tenant: str
    actor: str
    role: Role
    member_id: UUID | None = None
    """None until a group's person first signs in."""
    is_invitation: bool = False
    is_settled: bool = False
    """Nothing about it needs to be stored."""


async def find(control: Control, person: Person) -> list[Membership]:
    mappings = sorted(await control.fetch(_MAPPINGS, person.groups), key=lambda row: len(ROLE_SCOPES[row["role"]]))
    mapped = {row["tenant_id"]: row for row in mappings}
    rows = await control.fetch(_MEMBERS, person.issuer, person.subject, person.actors)
    tied = {row["tenant_id"] for row in rows if row["is_tied"]}
    rows = [row for row in rows if row["is_tied"] or row["tenant_id"] not in tied]

    found = [each for row in rows if (each := _membership(row, mapped.get(row["tenant_id"]), person))]
    new = [mapped[tenant_id] for tenant_id in mapped.keys() - {row["tenant_id"] for row in rows}]
    found += [Membership(row["tenant_id"], row["tenant"], person.name, row["role"]) for row in new]
    found = [each for each in found if person.tenants is None or each.tenant in person.tenants]
    if found and all(each.is_invitation for each in found):
        found[0] = found[0]._replace(is_invitation=False)
    return found


def the_only(found: list[Membership], person: Person) -> Membership:
    counted = [each for each in found if not each.is_invitation]
    if len(counted) == 1:
        return counted[0]
    if counted:
        names = ", ".join(sorted(each.tenant for each in counted))
        text = f"{person.name} matches several members (in {names}), and the token does not say which tenant is meant."
        raise Unauthenticated(
            "several_tenants", f"{text} Use a token with a tenant claim, or a personal one.", status=403
        )
    where = "any tenant" if person.tenants is None else f"the tenant that the token names ({', '.join(person.tenants)})"
    hint = "Ask an admin to add you." + ("" if person.email else " The token has no verified email address.")
    raise Unauthenticated("not_a_member", f"{person.name[:254]} is not a member of {where}. {hint}", status=403)


async def enter(control: Control, person: Person, membership: Membership) -> UUID:
    """Create or accept the membership if need be, and tie it to this account. Returns the member's id."""
    if membership.member_id and membership.is_settled:
        return membership.member_id
    tenant_id, actor, role = membership.tenant_id, membership.actor, membership.role
    async with control.transaction() as transaction:
        if not membership.member_id:
            await members.add_if_missing(
                transaction, tenant_id, actor, role, is_agent=person.is_service, origin="group"
            )
        member_id: UUID = (await members.find(transaction, tenant_id, actor))["id"]
        tie = (tenant_id, member_id, person.issuer, person.subject)
        await transaction.fetch("insert into member_identity values ($1, $2, $3, $4) on conflict do nothing", *tie)
        owner = "select subject from member_identity where member_id = $1 and issuer = $2"
        if await transaction.value(owner, member_id, person.issuer) != person.subject:
            text = f"The member {actor} belongs to another account. Ask an admin to remove it, then sign in again."
            raise Unauthenticated("not_a_member", text, status=403)
        await transaction.fetch("update member set origin = 'added' where id = $1 and origin = 'invited'", member_id)
        await transaction.fetch(
            "update member set role = $2 where id = $1 and origin = 'group' and role <> $2", member_id, role
        )
    return member_id


def _membership(row: Row, mapping: Row | None, person: Person) -> Membership | None:
    if row["origin"] == "group" and not mapping:
        return None
    role = mapping["role"] if mapping and row["origin"] == "group" else row["role"]
    # The provider's own word, by a claim or a group, is as good as the person's.
    is_invitation = row["origin"] == "invited" and not mapping and person.tenants is None
    is_settled = row["is_tied"] and row["origin"] != "invited" and role == row["role"]
    return Membership(row["tenant_id"], row["tenant"], row["actor"], role, row["id"], is_invitation, is_settled)
