"""A 2026 request that needs input comes back as a new request. This carries its state across."""

import hashlib
import time

import orjson
from mcp_types import INVALID_PARAMS

from app.core.call import Call, InputRequired
from app.core.codec import Json, dumps, loads
from app.core.errors import ProtocolError
from app.crypto.keyring import BrokenSeal, Keyring

STATE_SECONDS = 600
_PURPOSE = "request state"


def pause(call: Call, needed: InputRequired, keyring: Keyring) -> Json:
    state = dumps([time.time() + STATE_SECONDS, call.answers, call.memo])
    return {
        "resultType": "input_required",
        "inputRequests": {key: question._asdict() for key, question in needed.questions.items()},
        "requestState": keyring.seal(state, _PURPOSE, _owner(call)),
    }


def resume(call: Call, keyring: Keyring) -> None:
    if (sealed := call.params.get("requestState")) is not None:
        try:
            expires_at, call.answers, call.memo = loads(keyring.open(sealed, _PURPOSE, _owner(call)).encode())
        except BrokenSeal:
            expires_at = 0
        if expires_at < time.time():
            raise ProtocolError(
                INVALID_PARAMS,
                "requestState has expired or belongs to another request. Start the request again.",
            )
    if responses := call.params.get("inputResponses"):
        call.answers = responses | call.answers


def _owner(call: Call) -> str:
    request = [call.method, *(call.params.get(name) or None for name in ("name", "uri", "arguments"))]
    return f"{call.caller.member_id} {hashlib.sha256(orjson.dumps(request, option=orjson.OPT_SORT_KEYS)).hexdigest()}"
