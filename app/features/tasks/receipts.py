"""Signed receipts. Each names the one before it, so a tenant's receipts form a hash chain."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from app.core.codec import Json
from app.crypto import signing
from app.features.tasks import artifacts
from app.features.tasks.artifacts import sha256
from app.features.tasks.rows import FINISHED, LockedTask
from app.store.control import Control, Row

FORMAT = 1
_PAGE = 1000


class Chain(NamedTuple):
    length: int
    head: str | None
    problems: list[str]


def text_hash(title: str, description: str) -> str:
    """A title holds no NUL, so no other pair gives the same bytes."""
    return sha256(f"{title}\0{description}")


async def already_issued(task: LockedTask, lease_digest: bytes) -> str | None:
    jws: str | None = await task.transaction.value(
        "select jws from receipt where tenant_id = $1 and task_id = $2 and lease_digest = $3", *task.key, lease_digest
    )
    return jws


async def issue(task: LockedTask, lease_digest: bytes, summary: str, key: signing.SigningKey) -> str:
    row, tenant = task.row, task.caller.tenant
    claims = {
        "version": FORMAT,
        "tenant": tenant.name,
        "tenant_id": str(tenant.id),
        "task_id": row["id"],
        "task_sha256": text_hash(row["title"], row["description"]),
        "actor": task.caller.actor,
        "created_at": _instant(row["created_at"]),
        "claimed_at": _instant(row["claimed_at"]),
        "completed_at": _instant(row["now"]),
        "summary": summary,
        "artifacts": [{"name": each["name"], "sha256": each["sha256"]} for each in await artifacts.summaries(task)],
    }
    [(sequence, previous)] = await task.transaction.fetch(
        """insert into receipt_chain as chain values ($1, 1, null)
           on conflict (tenant_id) do update set length = chain.length + 1 returning length, head""",
        tenant.id,
    )
    jws = key.sign(claims | {"sequence": sequence, "previous": previous})
    await task.transaction.fetch(
        """with moved as (update receipt_chain set head = $6 where tenant_id = $1)
           insert into receipt (tenant_id, task_id, sequence, lease_digest, jws) values ($1, $2, $3, $4, $5)""",
        *task.key,
        sequence,
        lease_digest,
        jws,
        sha256(jws),
    )
    return jws


async def in_order(control: Control, tenant_id: UUID) -> AsyncIterator[Row]:
    after = 0
    while page := await control.fetch(
        """select r.sequence, r.jws, t.title, t.description,
                  array(select (name, encode(sha256(convert_to(coalesce(url, content), 'UTF8')), 'hex'))
                        from task_artifact a
                        where (a.tenant_id, a.task_id) = (t.tenant_id, t.id) order by number) as artifacts, t.id
           from receipt r join task t on (t.tenant_id, t.id) = (r.tenant_id, r.task_id)
           where r.tenant_id = $1 and sequence > $2 order by sequence limit $3""",
        tenant_id,
        after,
        _PAGE,
    ):
        for row in page:
            yield row
        after = page[-1]["sequence"]


async def check_chain(control: Control, tenant_id: UUID, key_set: Json) -> Chain:
    length, head, problems = 0, None, []
    async with control.transaction() as snapshot:
        await snapshot.fetch("set transaction isolation level repeatable read")
        async for row in in_order(snapshot, tenant_id):
            if row["sequence"] != length + 1:
                problems.append(f"Receipt {length + 1} is missing.")
            elif problem := _fault(row, tenant_id, head, key_set):
                problems.append(f"Receipt {row['sequence']} of {row['id']}: {problem}.")
            length, head = row["sequence"], sha256(row["jws"])
        end = await snapshot.row("select length, head from receipt_chain where tenant_id = $1", tenant_id)
        if tuple(end or (0, None)) != (length, head):
            problems.append(f"The chain's end is missing or altered, at or after receipt {length}.")
        unreceipted = await snapshot.fetch(
            """select id from task t where tenant_id = $1 and status = any($2)
               and not exists (select from receipt where tenant_id = $1 and task_id = t.id)""",
            tenant_id,
            FINISHED,
        )
    return Chain(length, head, problems + [f"The receipt of {row['id']} is missing." for row in unreceipted])


def _fault(row: Row, tenant_id: UUID, previous: str | None, key_set: Json) -> str | None:
    try:
        claims = signing.verify(row["jws"], key_set, "receipt")
    except signing.NotGenuine as error:
        return str(error)
    if (claims["tenant_id"], claims["task_id"], claims["sequence"]) != (str(tenant_id), row["id"], row["sequence"]):
        return "it belongs somewhere else"
    if claims["previous"] != previous:
        return "the receipt before it was altered"
    if claims["task_sha256"] != text_hash(row["title"], row["description"]):
        return "the task's text was altered"
    signed = [(each["name"], each["sha256"]) for each in claims["artifacts"]]
    return None if signed == row["artifacts"][: len(signed)] else "an artifact was altered"


def _instant(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%S.%f}Z"
