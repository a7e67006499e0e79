"""A session id carries what the handshake settled, so that no process has to remember it.

Its check value is keyed by the member's id, which no client sees. So it fits only that tenant and
actor, and it outlives restarts and key rotations. It never stands in for a credential.
"""

import hashlib
import hmac
import os
import re
from functools import lru_cache
from uuid import UUID

import orjson
from mcp_types import INVALID_REQUEST

from app.core.call import Client
from app.core.errors import ProtocolError
from app.crypto.keyring import from_base64, to_base64

_ID = re.compile(rb'"id"\s*:\s*"([0-9a-f.]+)"')
_EDGE_BYTES = 200


def issue(member_id: UUID, client: Client) -> str:
    settled = [client.version, client.name, client.capabilities, os.urandom(12).hex()]
    return _stamp(member_id, to_base64(orjson.dumps(settled)), b"session")


@lru_cache(maxsize=4096)
def read(member_id: UUID, session_id: str) -> Client:
    if not _is_stamped(member_id, session_id, b"session"):
        raise ProtocolError(INVALID_REQUEST, "Session not found. Send initialize to start a new one.", status=404)
    version, name, capabilities, session = orjson.loads(from_base64(session_id.partition(".")[0]))
    return Client(version, name, capabilities, session=session)


def new_question(member_id: UUID) -> str:
    """An id by which any process can tell that this member was really asked something."""
    return _stamp(member_id, os.urandom(12).hex(), b"question")


def is_question(member_id: UUID, question_id: str) -> bool:
    return _is_stamped(member_id, question_id, b"question")


def names_question(member_id: UUID, body: bytes) -> bool:
    """Whether JSON that is not decoded yet looks like an answer. Its id comes before its result, or after it."""
    ids = _ID.findall(body[:_EDGE_BYTES] + body[-_EDGE_BYTES:])
    return any(is_question(member_id, each.decode()) for each in ids)


def _stamp(member_id: UUID, body: str, purpose: bytes) -> str:
    return f"{body}.{hashlib.blake2b(body.encode(), key=member_id.bytes, person=purpose, digest_size=16).hexdigest()}"


def _is_stamped(member_id: UUID, text: str, purpose: bytes) -> bool:
    return hmac.compare_digest(text.encode(), _stamp(member_id, text.partition(".")[0], purpose).encode())
