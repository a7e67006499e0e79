"""Writes that wait for a tenant admin."""

import secrets
from uuid import UUID

from app.core.change import Change
from app.core.codec import Json
from app.core.errors import Code, Failure, invalid, missing
from app.core.model import Caller, Scope
from app.store.actions import record_action
from app.store.control import Control, Row

MAX_PENDING = 20
_MAX_SUMMARY_CHARS = 131_072
_OPEN = "state in ('pending', 'approved', 'denied')"


class StoredApprovals:
    def __init__(self, control: Control) -> None:
        self._control = control

    async def require(self, caller: Caller, digest: str, change: Change) -> str:
        approval = await self._find(caller, digest) or await self._request(caller, digest, change)
        if approval["state"] == "approved":
            return str(approval["id"])
        if approval["state"] == "denied":
            raise Failure(
                Code.FORBIDDEN, f"{approval['decided_by']} denied this write.", approval["note"] or "Do not retry it."
            )
        raise Failure(
            Code.APPROVAL_PENDING,
            "This write needs the approval of a tenant admin. Nothing has run.",
            f"Ask an admin to approve {approval['id']}, then make the same call again.",
            approval_id=approval["id"],
            retry_after_seconds=30,
        )

    async def use(self, caller: Caller, approval_id: str) -> None:
        await self._control.fetch(
            "update approval set state = 'used' where id = $1 and member_id = $2", approval_id, caller.member_id
        )

    async def _find(self, caller: Caller, digest: str) -> Row | None:
        await self._control.fetch(
            f"update approval set state = 'expired' where member_id = $1 and {_OPEN} and expires_at < now()",
            caller.member_id,
        )
        return await self._control.row(
            f"select * from approval where member_id = $1 and digest = $2 and {_OPEN}", caller.member_id, digest
        )

    async def _request(self, caller: Caller, digest: str, change: Change) -> Row:
        if len(change.summary) > _MAX_SUMMARY_CHARS:
            message = f"An admin is not asked to read more than {_MAX_SUMMARY_CHARS:,} characters."
            raise Failure(Code.TOO_LARGE, message, "Split the write into smaller ones.")
        await self._control.fetch(
            """insert into approval (id, tenant_id, member_id, digest, summary, plan, expires_at)
               select $1, $2, $3, $4, $5, $6, now() + interval '1 day'
               where (select count(*) from approval where member_id = $3 and state = 'pending') < $7
               on conflict do nothing""",
            f"apr_{secrets.token_hex(6)}",
            caller.tenant.id,
            caller.member_id,
            digest,
            change.summary,
            await change.plan(),
            MAX_PENDING,
        )
        if approval := await self._find(caller, digest):
            return approval
        raise Failure(Code.BUSY, f"You have {MAX_PENDING} writes waiting for approval.", "Ask an admin to decide some.")


async def pending(control: Control, tenant_id: UUID | None) -> list[Json]:
    rows = await control.fetch(
        """select a.id, t.name as tenant, m.actor, a.created_at, a.expires_at, a.summary, a.plan
           from approval a join member m on m.id = a.member_id join tenant t on t.id = a.tenant_id
           where ($1::uuid is null or t.id = $1) and state = 'pending' and expires_at > now() order by a.created_at""",
        tenant_id,
    )
    return [dict(row) for row in rows]


async def decide(control: Control, approver: Caller, approval_id: str, *, approve: bool, note: str = "") -> None:
    approver.require(Scope.ADMIN)
    if approver.is_agent:
        raise Failure(Code.FORBIDDEN, "An agent cannot decide on a write.", "Ask an admin who is a person.")
    async with control.transaction() as transaction:
        approval = await transaction.row(
            "select *, expires_at < now() as is_late from approval where id = $1 and tenant_id = $2 for update",
            approval_id.strip(),
            approver.tenant.id,
        )
        if approval is None:
            raise missing("approval", approval_id)
        if approval["state"] != "pending" or approval["is_late"]:
            state = "expired" if approval["state"] == "pending" else approval["state"]
            raise invalid(f"That write is already {state}.", "The caller can ask again.")
        if approve and approval["member_id"] in {approver.member_id, *approver.seen_by}:
            raise Failure(
                Code.FORBIDDEN,
                "Nobody can approve their own write, nor can a credential that they issued.",
                "Ask another admin, with a credential of their own.",
            )
        await transaction.fetch(
            """update approval set state = $2, decided_by = $3, note = $4, expires_at = now() + interval '1 hour'
               where id = $1""",
            approval["id"],
            "approved" if approve else "denied",
            approver.actor,
            note[:2000],
        )
        await record_action(
            transaction,
            approver.owner,
            "approve" if approve else "deny",
            {"id": approval["id"], "write": approval["summary"]},
        )
