"""Which tenants a person from an identity provider belongs to."""

from typing import NamedTuple
from uuid import UUID

from app.core.errors import Unauthenticated
from app.core.model import ROLE_SCOPES, Role
from app.identity.person import Person
from app.store import groups, members
from app.store.control import Control, Row

_BY_GROUP = frozenset({"group", "former"})
_MEMBERS = """
select m.id, m.tenant_id, t.name as tenant, m.actor, m.role, m.origin, i.subject is not null as is_tied
from member m join tenant t on t.id = m.tenant_id
left join member_identity i on i.member_id = m.id and i.issuer = $1
where m.id in (select member_id from member_identity where issuer = $1 and subject = $2
               union select id from member where actor = any($3))
  and (i.subject is null or i.subject = $2)
order by m.created_at"""
_OUTDATED = """
select i.tenant_id, t.name as tenant, i.member_id
from member_identity i join member_groups held using (member_id) join tenant t on t.id = i.tenant_id
where i.issuer = $1 and i.subject = $2 and (held.as_of < $4 or (held.as_of = $4 and held.names <> $3))"""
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
    """Also takes the provider's word on their groups, which ends what they held through one that they have left."""
    for row in await control.fetch(_OUTDATED, person.issuer, person.subject, person.groups, person.issued_at):
        # A token for one tenant may list only the groups that matter there.
        if person.tenants is None or row["tenant"] in person.tenants:
            await groups.note(control, row["tenant_id"], row["member_id"], person.groups, person.issued_at)
    mappings = sorted(await control.fetch(_MAPPINGS, person.groups), key=lambda row: len(ROLE_SCOPES[row["role"]]))
    mapped = {row["tenant_id"]: row for row in mappings}
    rows = await control.fetch(_MEMBERS, person.issuer, person.subject, person.actors)
    tied = {row["tenant_id"] for row in rows if row["is_tied"]}
    rows = [row for row in rows if row["is_tied"] or row["tenant_id"] not in tied]

    found = [each for row in rows if (each := _membership(row, mapped.get(row["tenant_id"]), person))]
    new = [mapped[tenant_id] for tenant_id in mapped.keys() - {row["tenant_id"] for row in rows}]
    found += [Membership(row["tenant_id"], row["tenant"], person.name, row["role"]) for row in new]
    found = [each for each in found if person.tenants is None or each.tenant in person.tenants]
    # Only a first membership needs no accepting. Losing a group must not drop somebody into a stranger's tenant.
    if found and len(found) == len(rows) and all(each.is_invitation for each in found):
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
    if found:
        names = ", ".join(sorted(each.tenant for each in found))
        text = f"{person.name} is invited to {names}. To accept, POST to /oauth/invitations/TENANT with this JWT."
        raise Unauthenticated("not_a_member", text, status=403)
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
        member = await members.find(transaction, tenant_id, actor)
        member_id: UUID = member["id"]
        tie = (tenant_id, member_id, person.issuer, person.subject)
        await transaction.fetch("insert into member_identity values ($1, $2, $3, $4) on conflict do nothing", *tie)
        owner = "select subject from member_identity where member_id = $1 and issuer = $2"
        if await transaction.value(owner, member_id, person.issuer) != person.subject:
            text = f"The member {actor} belongs to another account. Ask an admin to remove it, then sign in again."
            raise Unauthenticated("not_a_member", text, status=403)
        await transaction.fetch("update member set origin = 'added' where id = $1 and origin = 'invited'", member_id)
        if member["origin"] in _BY_GROUP:
            await groups.note(transaction, tenant_id, member_id, person.groups, person.issued_at)
    return member_id


def _membership(row: Row, mapping: Row | None, person: Person) -> Membership | None:
    if (row["origin"] in _BY_GROUP and not mapping) or (row["origin"] == "former" and row["is_tied"]):
        return None
    # The provider's own word, by a claim or a group, is as good as the person's.
    is_invitation = row["origin"] == "invited" and not mapping and person.tenants is None
    is_settled = row["is_tied"] and row["origin"] != "invited"
    return Membership(row["tenant_id"], row["tenant"], row["actor"], row["role"], row["id"], is_invitation, is_settled)
