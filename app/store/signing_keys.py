"""The gateway's signing keys. A retired key can no longer sign, and stays published."""

import hashlib
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from app.core.codec import Json
from app.crypto.keyring import from_base64, to_base64
from app.crypto.signing import Purpose, SigningKey, public_jwk
from app.store import secrets
from app.store.control import Control

_CACHE_SECONDS = 2


class Signer:
    def __init__(self, control: Control, purpose: Purpose) -> None:
        self._control = control
        self._purpose: Purpose = purpose
        self._key: SigningKey | None = None
        self._read_at = 0.0

    async def key(self) -> SigningKey:
        if self._key is None or time.monotonic() - self._read_at > _CACHE_SECONDS:
            self._read_at = time.monotonic()
            sql = "select id, private_key from signing_key where purpose = $1 and retired_at is null"
            while (row := await self._control.row(sql, self._purpose)) is None:
                await _create(self._control, self._purpose)
            seed = from_base64(secrets.reveal(self._control, self._purpose, row["private_key"]))
            self._key = SigningKey(row["id"], self._purpose, Ed25519PrivateKey.from_private_bytes(seed))
        return self._key


async def published(control: Control) -> Json:
    """A receipt must verify for ever. An assertion lasts a minute."""
    rows = await control.fetch(
        """select id, public_key from signing_key
           where purpose = 'receipt' or retired_at is null or retired_at > now() - interval '5 minutes'
           order by purpose desc, created_at desc"""
    )
    return {"keys": [public_jwk(*row) for row in rows]}


async def ensure(control: Control) -> None:
    """So that verifiers can fetch the keys before anything is signed."""
    await _create(control, "receipt")
    await _create(control, "assertion")


async def rotate(control: Control) -> None:
    async with control.transaction() as transaction:
        await transaction.fetch(
            "update signing_key set retired_at = now(), private_key = null where retired_at is null"
        )
        await ensure(transaction)


async def _create(control: Control, purpose: Purpose) -> None:
    """Unless there is a current key."""
    private = Ed25519PrivateKey.generate()
    public = private.public_key().public_bytes_raw()
    await control.fetch(
        "insert into signing_key (id, purpose, public_key, private_key) values ($1, $2, $3, $4) on conflict do nothing",
        f"{purpose}-{hashlib.sha256(public).hexdigest()[:16]}",
        purpose,
        to_base64(public),
        secrets.seal(control, purpose, to_base64(private.private_bytes_raw())),
    )
