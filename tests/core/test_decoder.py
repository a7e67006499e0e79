"""Whatever bytes arrive, the request decoder gives a usable message or an error that can be sent."""

import json

import orjson
from hypothesis import example, given, settings
from hypothesis import strategies as st

from app.core.errors import ProtocolError
from app.transport import jsonrpc
from tests.support.strategies import json_values, messages

VALID = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"query","arguments":{"params":[1.5e-7]}}}'
damaged = st.builds(
    lambda at, length, patch: VALID[:at] + patch + VALID[at + length :],
    st.integers(0, len(VALID)),
    st.integers(0, 5),
    st.binary(max_size=3) | st.text('{}[]",:\\u0e-.9').map(str.encode),
)


@settings(max_examples=200)
@given(st.binary() | damaged | (json_values | messages).map(lambda value: json.dumps(value).encode()))
@example(b'{"a":' + b"[" * 1010 + b"]" * 1010 + b',"a":1234567890123456}')
@example(b'{"jsonrpc":"2.0","id":1,"result":{},"params":1}')
@example(b'{"jsonrpc":"2.0","id":1.0000000000000000e-99999999999999999999,"method":"ping"}')
def test_any_bytes(data):
    try:
        message = jsonrpc.check(jsonrpc.decode(data))
        if "method" in message:
            client = jsonrpc.modern_client(message) if jsonrpc.is_modern(message) else None
            assert type((client or jsonrpc.handshake_client(message["params"])).capabilities) is dict
    except ProtocolError as error:
        assert error.status == 400
        assert orjson.loads(orjson.dumps(jsonrpc.failure(None, error)))["error"]["message"]
    else:
        assert type(message.get("params", {})) is dict
        assert type(message.get("id", 0)) in {int, str}
