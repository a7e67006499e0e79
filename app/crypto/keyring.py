"""Authenticated encryption for whatever the gateway stores or hands out and must trust again."""

import base64
import os
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_NONCE_BYTES = 12


class BrokenSeal(Exception):
    """The value was altered, belongs to someone else, or was sealed with a key that is gone."""


def to_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


def _derive(secret: str, purpose: str) -> bytes:
    return HKDF(SHA256(), length=32, salt=None, info=f"gatepost {purpose}".encode()).derive(secret.encode())


class Keyring:
    """Seals with the first secret and opens with any, so that secrets can be rotated.

    A sealed value is `KEY_ID.BASE64URL(nonce + AES-GCM ciphertext)`. Each purpose has its own
    subkey, and the owner is associated data: a value opens only for the same purpose and owner.
    """

    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = {_derive(secret, "key id")[:4].hex(): secret for secret in secrets}
        self._ciphers: dict[tuple[str, str], AESGCM] = {}
        self.key_ids = list(self._secrets)

    def seal(self, text: str, purpose: str, owner: object) -> str:
        key_id, nonce = self.key_ids[0], os.urandom(_NONCE_BYTES)
        ciphertext = self._cipher(key_id, purpose).encrypt(nonce, text.encode(), str(owner).encode())
        return f"{key_id}.{to_base64(nonce + ciphertext)}"

    def open(self, sealed: str, purpose: str, owner: object) -> str:
        key_id, _, body = sealed.partition(".")
        try:
            data = from_base64(body)
            cipher = self._cipher(key_id, purpose)
            return cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], str(owner).encode()).decode()
        except (KeyError, ValueError, InvalidTag):
            raise BrokenSeal from None

    def _cipher(self, key_id: str, purpose: str) -> AESGCM:
        if (key_id, purpose) not in self._ciphers:
            self._ciphers[key_id, purpose] = AESGCM(_derive(self._secrets[key_id], purpose))
        return self._ciphers[key_id, purpose]
