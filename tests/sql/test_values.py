import json
import math
from datetime import UTC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.postgres.driver import wire
from app.postgres.driver.values import decode_rows, decoders_for
from app.postgres.source import Sources
from tests.support.tools import run

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
JSON = st.recursive(st.none() | st.booleans() | st.integers() | TEXT, st.lists, max_leaves=5)
AS_TEXT = {
    "text": TEXT,
    "numeric": st.decimals(allow_nan=False).map(str),
    "bytea": st.binary().map(lambda data: rf"\x{data.hex()}"),
    "timestamptz": st.datetimes(timezones=st.just(UTC)).map(str),
    "interval": st.builds("{} mons {} days {} us".format, *[st.integers(-(10**6), 10**6)] * 3),
    "jsonb": st.dictionaries(TEXT, JSON, max_size=3),
    "float8[]": st.lists(st.floats(allow_nan=False, allow_infinity=False)),
}
quick = settings(max_examples=25)


@quick
@given(st.fixed_dictionaries(AS_TEXT))
def test_a_value_can_be_sent_back(caller, values):
    cells = [f"${number}::{name}" for number, name in enumerate(values, 1)]
    [row] = caller.rows(f"select {', '.join(cells)}", *values.values())
    assert caller.rows(f"select {', '.join(cells)}", *row) == [row]
    assert dict(zip(values, row, strict=True))["text"] == values["text"]


@quick
@given(st.integers(-(2**63), 2**63 - 1), st.floats(), st.integers())
def test_numbers_lose_nothing(caller, integer, real, huge):
    real = real if math.isfinite(real) else json.dumps(real)
    assert caller.rows("select $1::bigint, $2::float8, $3::numeric", integer, real, huge) == [
        [integer if abs(integer) < 2**53 else str(integer), real, str(huge)]
    ]


CELLS = {
    "int4": st.integers(-(2**31), 2**31 - 1),
    "int8": st.integers(-(2**63), 2**63 - 1) | st.integers(-9, 9),
    "float8": st.floats().map(json.dumps),
    "bool": st.booleans(),
    "text": TEXT | st.sampled_from(["ÿ", ",", ""]),
}


@settings(max_examples=60)
@given(st.lists(st.tuples(*(st.none() | cell | cell for cell in CELLS.values())), min_size=2, max_size=4))
def test_rows_read_together_equal_rows_read_alone(caller, rows):
    def read(some):
        columns = ", ".join(f"${number}::{name}[]" for number, name in enumerate(CELLS, 1))
        return repr(caller.rows(f"select * from unnest({columns})", *map(list, zip(*some, strict=True))))[1:-1]

    assert read(rows) == ", ".join(read([row]) for row in rows)


@quick
@given(st.lists(st.none() | TEXT, max_size=8), st.lists(JSON, max_size=3))
def test_a_list_is_an_array_or_json_as_its_parameter_needs(caller, items, document):
    [[array, same]] = caller.rows("select to_json($1::text[]), $2::jsonb", items, document)
    assert (json.loads(array), json.loads(same)) == (items, document)


@given(st.lists(st.tuples(st.none() | TEXT, st.none() | TEXT), min_size=1, max_size=5), st.integers(1, 40))
def test_rows_are_the_same_however_the_network_splits_them(rows, chunk):
    def message(kind, body):
        return kind + (len(body) + 4).to_bytes(4) + body

    def cell(text):
        return wire.NULL if text is None else len(text.encode()).to_bytes(4) + text.encode()

    data = b"".join(
        [message(b"T", b""), *(message(b"D", b"\0\2" + b"".join(map(cell, row))) for row in rows), message(b"Z", b"I")]
    )
    reader = wire.read_reply(reply := wire.Reply(), wire.ResultLimit(10, 10**6))
    next(reader)
    with pytest.raises(StopIteration):
        for at in range(0, len(data), chunk):
            reader.send(data[at : at + chunk])
    assert list(map(tuple, decode_rows(decoders_for([wire.Column("a", 25)] * 2), reply.rows))) == rows


@pytest.mark.parametrize(
    ("statement", "value", "expected"),
    [
        ("select $1::int", 5.0, 5),
        ("select $1::bool", False, False),
        ("select $1::date", None, None),
        ("select $1::text", 12, "12"),
        ("select $1::int[]", [[1, 2], [3, None]], "{{1,2},{3,NULL}}"),
        ("select $1::mood[]", ["keen"], "{keen}"),
        ("select $1::jsonb[]", [{"a": 1}, [2]], '{"{\\"a\\": 1}",[2]}'),
        ("select $1::jsonb", [], "[]"),
        ("select count(*) from note where id = any($1)", [1, 9], 1),
        ("select count(*) from note where id = any($1)", [], 0),
        ("select id from note order by 1 desc limit $1", 1, 2),
    ],
)
def test_a_parameter_takes_a_json_value(caller, statement, value, expected):
    assert caller.rows(statement, value) == [[expected]]


def test_nulls_side_by_side_and_lengths_that_look_like_them(caller):
    row = [None, None, None, "", None, "x" * 0xFFFF, None]
    assert caller.rows("select null, null, null, '', null, repeat('x', 65535), null") == [row]
    assert caller.rows("select null::int from generate_series(1, 4)") == [[None]] * 4


def test_a_long_json_number_is_not_rounded(caller):
    arguments = '{"statement": "select $1::numeric", "params": [0.12345678901234567890123]}'
    params = f'{{"name": "query", "arguments": {arguments}}}'
    reply = caller.post(f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}')
    assert "0.12345678901234567890123" in reply.text


def test_types_made_after_connecting_work(deployment):
    tenant = deployment.tenant("")
    caller = tenant.caller()
    caller.rows("select 1")
    tenant.database.execute("create domain document as jsonb; create domain ids as int[]; create type e as enum ('a')")
    result = caller.call("query", statement="select $1::document, $2::ids, 'a'::e", params=[[1, "x"], [1, 2]])
    assert result["rows"] == [['[1, "x"]', "{1,2}", "a"]]
    assert result["columns"][2] == {"name": "e", "type": "e"}


def test_more_parameters_than_postgresql_takes_are_refused(caller):
    assert caller.fail("query", statement="select $70000", params=[0] * 70_000)["error"] == "invalid_arguments"


@pytest.mark.parametrize("kind", [b"1", b"D", b"N"])
def test_a_negative_message_length_does_not_hold_the_event_loop(kind):
    reply = wire.Reply()
    reader = wire.read_reply(reply, wire.ResultLimit(1, 100))
    next(reader)
    reader.send(kind + b"\xff\xff\xff\xff")
    assert (reply.rows, reply.status) == ([], None)


def test_wide_results_cannot_pile_up_remembered_headings(awkward):
    tenant = awkward.snapshot()
    source = Sources(pools=None).get(tenant, None)

    async def type_names(*_):
        return [(0, "text")]

    def headings(name, width=1):
        description = width.to_bytes(2) + (name.encode() + bytes(19)) * width
        return run(source.table(wire.Reply(description))).columns

    source.fetch_json = type_names
    first = headings("a")
    assert headings("a") is first
    for number in range(20):
        assert len(headings(f"c{number}", 1600)) == 1600
    assert headings("a") is not first
