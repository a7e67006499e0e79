import json
from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from app.core.codec import MAX_DEPTH, dumps, loads
from tests.support.strategies import json_values

numbers = st.from_regex(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?([eE](\+?[0-9]{1,2}|-[0-9]{1,4}))?", fullmatch=True)


@given(json_values, st.booleans())
def test_any_json_value_survives_a_round_trip(value, is_ascii):
    assert json.loads(dumps(loads(json.dumps(value, ensure_ascii=is_ascii).encode()))) == value


@given(numbers)
@example("9007199254740993")
@example("18446744073709551616")
@example("-9223372036854775809")
@example("0.30000000000000001")
@example("1e-400")
@example("1.23456e-320")
def test_no_number_is_rounded(number):
    assert Decimal(dumps(loads(number.encode()))) == Decimal(number)


def test_an_absurd_exponent_is_passed_on_as_it_is():
    assert dumps(loads(b"[1e-99999999999999999999]")) == "[1e-99999999999999999999]"


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_nesting_is_accepted_up_to_the_limit(opening, closing):
    deepest = opening * MAX_DEPTH + b"1" + closing * MAX_DEPTH
    assert dumps(loads(deepest)).encode() == deepest
    with pytest.raises(ValueError, match="nested more than 64 levels"):
        loads(opening + deepest + closing)


def test_brackets_in_text_and_side_by_side_are_not_nesting():
    wide = [["[" * 100]] * 100
    assert loads(json.dumps(wide).encode()) == wide


@pytest.mark.parametrize("data", [b"NaN", b"Infinity", b"1e400", b'"\\ud800"', b'"\xff"', b"[1,]", b"{} {}"])
def test_what_is_not_json_is_refused(data):
    with pytest.raises(ValueError, match="line 1"):
        loads(data)
