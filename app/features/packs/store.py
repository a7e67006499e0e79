"""Adding, listing and removing tenants' packs."""

from collections.abc import Sequence
from uuid import UUID

import orjson

from app.core.codec import Json
from app.core.errors import not_found
from app.features.packs.file import PackFile
from app.features.packs.validation import validate_pack
from app.store import tenants
from app.store.control import Control
from app.store.names import fold


async def add(control: Control, tenant_names: Sequence[str], file: PackFile) -> list[str]:
    """Add or replace the pack for every tenant, or for none. Returns notes for the operator."""
    notes = []
    async with control.transaction() as transaction:
        for name in sorted(map(fold, tenant_names)):
            # Two packs added at once could otherwise each miss a clash with the other.
            await transaction.lock(f"packs {name}")
            tenant = await tenants.get(transaction, name)
            validation = await validate_pack(file, tenant)
            notes += validation.notes
            await transaction.fetch(
                """insert into pack (tenant_id, name, definition) values ($1, $2, $3)
                   on conflict (tenant_id, name) do update set definition = $3, updated_at = now()""",
                tenant.id,
                validation.pack.name,
                validation.pack.stored(),
            )
    return notes


async def listing(control: Control, tenant_id: UUID | None) -> list[Json]:
    rows = await control.fetch(
        """select t.name as tenant, p.name, definition, updated_at from pack p join tenant t on t.id = p.tenant_id
           where $1::uuid is null or t.id = $1 order by 1, 2""",
        tenant_id,
    )
    listed = [dict(row) for row in rows]
    for pack in listed:
        definition = orjson.loads(pack.pop("definition"))
        pack |= {
            part: [each["name"] for each in definition.get(part, ())] for part in ("tools", "resources", "prompts")
        }
    return listed


async def remove(control: Control, tenant_id: UUID, name: str) -> None:
    if not await control.row("delete from pack where tenant_id = $1 and name = $2 returning 1", tenant_id, fold(name)):
        raise not_found("pack", name, "See `gatepost pack list`.")
