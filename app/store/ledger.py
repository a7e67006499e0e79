"""What became of each confirmation, shared by every process."""

from app.core.change import Entry
from app.core.codec import dumps, loads
from app.core.model import Caller
from app.store import secrets
from app.store.control import Control


class StoredLedger:
    def __init__(self, control: Control) -> None:
        self._control = control

    async def read(self, caller: Caller, key: str) -> Entry | None:
        sealed = await self._control.value(
            "select entry from write_ledger where tenant_id = $1 and id = $2", caller.tenant.id, key
        )
        if sealed is None:
            return None
        return Entry(*loads(secrets.reveal(self._control, caller.tenant.id, sealed).encode()))

    async def swap(self, caller: Caller, key: str, old: Entry | None, new: Entry) -> bool:
        sealed = secrets.seal(self._control, caller.tenant.id, dumps(tuple(new)))
        return bool(
            await self._control.row(
                """insert into write_ledger values ($1, $2, $3, $4)
                   on conflict (tenant_id, id) do update set version = $3, entry = $4
                   where write_ledger.version = $5 returning id""",
                caller.tenant.id,
                key,
                new.version,
                sealed,
                old and old.version,
            )
        )

    async def expire(self) -> None:
        # Longer than an approval lasts, since an approval's one commit is counted here.
        await self._control.fetch("delete from write_ledger where created_at < now() - interval '2 days'")
