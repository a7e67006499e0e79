"""A session id carries what the handshake settled, so that no process has to remember it.

Its check value is keyed by the member's id, which no client sees. So it fits only that tenant and
actor, and it outlives restarts and key rotations. It never stands in for a credential.
"""

import hashlib
import hmac
import os
from functools import lru_cache
from uuid import UUID

import orjson
from mcp_types import INVALID_REQUEST

from app.core.call import Client
from app.core.errors import ProtocolError
from app.core.keyring import from_base64, to_base64


def issue(member_id: UUID, client: Client) -> str:
    body = to_base64(orjson.dumps([client.version, client.name, client.capabilities, os.urandom(12).hex()]))
    return f"{body}.{_check_value(member_id, body)}"


@lru_cache(maxsize=4096)
def read(member_id: UUID, session_id: str) -> Client:
    body, _, check_value = session_id.partition(".")
    if not hmac.compare_digest(check_value.encode(), _check_value(member_id, body).encode()):
        raise ProtocolError(INVALID_REQUEST, "Session not found. Send initialize to start a new one.", status=404)
    version, name, capabilities, session = orjson.loads(from_base64(body))
    return Client(version, name, capabilities, session=session)


def _check_value(member_id: UUID, body: str) -> str:
    return hashlib.blake2b(body.encode(), key=member_id.bytes, digest_size=16).hexdigest()
