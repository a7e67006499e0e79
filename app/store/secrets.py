"""Secrets at rest: sealed for their tenant, and sealed again when the key changes."""

from uuid import UUID

from app.core.errors import Code, ControlUnavailable, Failure
from app.crypto.keyring import BrokenSeal
from app.store.control import Control

_PURPOSE = "stored secret"
# Table, column, and the column that names the owner.
_SEALED_COLUMNS = (
    ("tenant_database", "url", "tenant_id"),
    ("tenant_database", "write_url", "tenant_id"),
    ("tenant_database", "identity_key", "tenant_id"),
    ("tenant_database", "next_password", "tenant_id"),
    ("write_ledger", "entry", "tenant_id"),
    ("upstream", "access", "tenant_id"),
    ("signing_key", "private_key", "purpose"),
)
_WRONG_KEY = "The control database holds secrets that GATEPOST_SECRET_KEY cannot open."


def seal(control: Control, owner: UUID | str, secret: str) -> str:
    return control.keyring.seal(secret, _PURPOSE, owner)


def reveal(control: Control, owner: UUID | str, sealed: str) -> str:
    try:
        return control.keyring.open(sealed, _PURPOSE, owner)
    except BrokenSeal:
        raise ControlUnavailable(_WRONG_KEY) from None


async def check_keys(control: Control) -> None:
    """Refuse to go on with a keyring that cannot open what is stored."""
    stored = " union ".join(f"select split_part({column}, '.', 1) from {table}" for table, column, _ in _SEALED_COLUMNS)
    if await control.value(f"select true from ({stored}) s(id) where id <> all($1)", control.keyring.key_ids):
        raise Failure(Code.FORBIDDEN, _WRONG_KEY, "Add the key that they were stored with to it, after a comma.")


async def reseal(control: Control) -> int:
    """Seal everything with the first key. Returns how many values needed it."""
    count = 0
    async with control.transaction() as transaction:
        for table, column, owner in _SEALED_COLUMNS:
            for row_id, owner_id, sealed in await transaction.fetch(
                f"select id, {owner}, {column} from {table} where split_part({column}, '.', 1) <> $1 for update",
                control.keyring.key_ids[0],
            ):
                fresh = seal(control, owner_id, reveal(control, owner_id, sealed))
                await transaction.fetch(
                    f"update {table} set {column} = $3 where id = $1 and {owner} = $2", row_id, owner_id, fresh
                )
                count += 1
    return count
