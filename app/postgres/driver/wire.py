"""The few PostgreSQL protocol messages that a call needs, with no I/O.

Drivers wait for each statement's reply and buffer whole rows. Speaking these messages directly
sends a transaction in one round trip, and drops what is over the limit as it streams past.
"""

import struct
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# Unsigned, because a negative length from a broken server would have the same message read for ever.
_HEADER = struct.Struct("!cI")
_INT = struct.Struct("!i")
_SHORT = struct.Struct("!H")
NULL = _INT.pack(-1)
# An error can quote a whole value, so even messages that are not rows need a limit.
_MAX_MESSAGE_BYTES = 256 * 1024
_SKIMMED_ROW_BYTES = 2_000_000
# Past this much unwanted output it is cheaper to open a new connection than to read on.
_MAX_DISCARDED_BYTES = 8_000_000

# Parse, bind, close and command complete, and the rows of the steps around the wanted one.
_SKIPPED = frozenset({b"1", b"2", b"3", b"C", b"D"})


def _message(kind: bytes, body: bytes) -> bytes:
    return _HEADER.pack(kind, len(body) + 4) + body


SYNC = _message(b"S", b"")
DESCRIBE_STATEMENT = _message(b"D", b"S\0")
TLS_REQUEST = struct.pack("!IHH", 8, 1234, 5679)
TERMINATE = _message(b"X", b"")
# Closes a portal that does not exist, and asks for the reply at once.
PING = _message(b"C", b"Pping\0") + _message(b"H", b"")


def startup(parameters: Mapping[str, str]) -> bytes:
    body = b"\0\3\0\0%b\0" % "".join(f"{name}\0{value}\0" for name, value in parameters.items()).encode()
    return _INT.pack(len(body) + 4) + body


def password(body: bytes) -> bytes:
    return _message(b"p", body)


def cancel_request(key: bytes) -> bytes:
    return struct.pack("!IHH", len(key) + 8, 1234, 5678) + key


def parse(sql: str, name: bytes = b"") -> bytes:
    return _message(b"P", b"%b\0%b\0\0\0" % (name, sql.encode()))


def query(sql: str) -> bytes:
    return _message(b"Q", sql.encode() + b"\0")


def close(name: bytes) -> bytes:
    return _message(b"C", b"S%b\0" % name)


def bind(name: bytes, values: Sequence[str | None] = (), portal: bytes = b"") -> bytes:
    """Parameters and results both travel as text."""
    cells = b"".join([NULL if value is None else _cell(value.encode()) for value in values])
    return _message(b"B", b"%b\0%b\0\0\0%b%b\0\0" % (portal, name, _SHORT.pack(len(values)), cells))


def describe(portal: bytes = b"") -> bytes:
    return _message(b"D", b"P%b\0" % portal)


def execute(portal: bytes = b"") -> bytes:
    return _message(b"E", b"%b\0\0\0\0\0" % portal)


def _cell(data: bytes) -> bytes:
    return _INT.pack(len(data)) + data


class Column(NamedTuple):
    name: str
    type_oid: int


class ServerError(NamedTuple):
    sqlstate: str
    message: str
    detail: str | None
    hint: str | None
    position: int | None
    context: str
    is_fatal: bool


class ResultLimit(NamedTuple):
    """How much of a result to hold in memory."""

    rows: int
    size: int
    read_to_end: bool = False


@dataclass(slots=True)
class Reply:
    """The outcome of an exchange. Only the one statement that was described has its rows kept."""

    description: bytes | None = None
    rows: list[bytes] = field(default_factory=list)
    """Each is a run of length-prefixed cells."""
    full_sizes: dict[int, int] = field(default_factory=dict)
    """By column, the true size of each cell that was cut from the first row."""
    has_more: bool = False
    tag: str = ""
    parameter_types: Sequence[int] = ()
    error: ServerError | None = None
    status: bytes | None = None
    """I(dle), in a T(ransaction) or in a failed one (E). None if the reply was not read to its end."""
    seconds: float = 0

    @property
    def size(self) -> int:
        return sum(map(len, self.rows))


def columns(description: bytes) -> list[Column]:
    found, at = [], 2
    while at < len(description):
        end = description.index(0, at)
        found.append(Column(description[at:end].decode(), int.from_bytes(description[end + 7 : end + 11])))
        at = end + 19
    return found


class _Stream:
    """Bytes that arrive in chunks, through `yield`."""

    def __init__(self) -> None:
        self.data = b""
        self.at = 0

    def take(self, size: int, keep: int) -> Generator[None, bytes, bytes]:
        """Consume `size` bytes and return the first `keep` of them."""
        parts = []
        while True:
            available = min(size, len(self.data) - self.at)
            if keep > 0:
                parts.append(self.data[self.at : self.at + min(available, keep)])
            self.at += available
            size, keep = size - available, keep - available
            if not size:
                return b"".join(parts)
            self.data, self.at = (yield), 0


def read_reply(reply: Reply, keep: ResultLimit) -> Generator[None, bytes, None]:
    """Fill in `reply` from the chunks that are sent to this generator."""
    stream, rows, header = _Stream(), reply.rows, _HEADER.unpack_from
    data, at = (yield), 0
    room, discarded, is_described = keep.size, 0, False
    while True:
        while len(data) - at < 5:
            data, at = data[at:] + (yield), 0
        kind, size = header(data, at)
        end = at + size + 1
        # Nearly every message is whole, and is either a row that fits or something to skip.
        if end <= len(data):
            if is_described and kind == b"D":
                if size <= room and len(rows) < keep.rows:
                    rows.append(data[at + 7 : end])
                    at, room = end, room - size + 4
                    continue
            elif not is_described and kind in _SKIPPED:
                at = end
                continue
        at, size = at + 5, size - 4
        limit = _MAX_MESSAGE_BYTES
        if kind == b"D":
            limit = room if is_described and len(rows) < keep.rows else 0
            if is_described and size > limit:
                reply.has_more, room = True, 0
                if not rows:
                    stream.data, stream.at = data, at
                    yield from _skim_row(stream, reply, keep.size)
                    data, at = stream.data, stream.at
                    continue
                discarded += size
                if discarded > _MAX_DISCARDED_BYTES and not keep.read_to_end:
                    return

        if size <= limit and at + size <= len(data):
            body = data[at : at + size]
            at += size
        else:
            stream.data, stream.at = data, at
            body = yield from stream.take(size, limit if kind != b"D" or size <= limit else 0)
            data, at = stream.data, stream.at

        if kind == b"D":
            if body:
                rows.append(body[2:])
                room -= size
        elif kind == b"T":
            reply.description, is_described = body, True
        elif kind == b"n":
            is_described = True
        elif kind == b"C" and is_described:
            reply.tag, is_described = body[:-1].decode(), False
        elif kind == b"Z":
            reply.status = body
            return
        elif kind == b"E":
            reply.error = server_error(body)
            if reply.error.is_fatal:
                return
        elif kind == b"t":
            reply.parameter_types = struct.unpack_from(f"!{len(body) // 4}I", body, 2)


def _skim_row(stream: _Stream, reply: Reply, size: int) -> Generator[None, bytes, None]:
    """Keep the start of each cell of a row that is too large to hold."""
    (count,) = _SHORT.unpack((yield from stream.take(2, 2)))
    cell_limit = min(size, max(size, _SKIMMED_ROW_BYTES) // count)
    cells = []
    for column in range(count):
        (cell_size,) = _INT.unpack((yield from stream.take(4, 4)))
        if cell_size < 0:
            cells.append(NULL)
            continue
        start = yield from stream.take(cell_size, cell_limit)
        if cell_size > cell_limit:
            reply.full_sizes[column] = cell_size
            start = start.decode(errors="ignore").encode()
        cells.append(_cell(start))
    reply.rows.append(b"".join(cells))


def server_error(body: bytes) -> ServerError:
    fields = {part[:1]: part[1:2000].decode(errors="replace") for part in body.split(b"\0")}
    return ServerError(
        sqlstate=fields.get(b"C", "XX000"),
        message=fields.get(b"M", ""),
        detail=fields.get(b"D"),
        hint=fields.get(b"H"),
        position=int(fields[b"P"]) if fields.get(b"P") else None,
        context=fields.get(b"W", ""),
        # PgBouncer sends only the severity that a server may translate.
        is_fatal=fields.get(b"V", fields.get(b"S")) in {"FATAL", "PANIC"},
    )
