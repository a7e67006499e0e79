import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.audit import MAX_ARGUMENT_CHARS, MAX_LABEL_CHARS, label, stored_arguments
from app.core.codec import loads
from tests.support.strategies import json_values

TOKEN = "gp_" + "S" * 43


@given(st.dictionaries(st.text(), json_values, min_size=1, max_size=3), st.sampled_from([0, 10_000]))
def test_stored_arguments_are_bounded_json_without_nul(arguments, padding):
    stored = stored_arguments(loads(json.dumps(arguments | {"padding": '"' * padding}).encode()))
    assert isinstance(json.loads(stored), dict)
    assert "\0" not in stored
    assert len(stored) < 2 * MAX_ARGUMENT_CHARS + 100


@pytest.mark.parametrize("overhang", [-20, 1, 20, 40])
def test_a_cut_leaves_no_piece_of_a_token(overhang):
    assert "SS" not in label("x" * (MAX_LABEL_CHARS - len(TOKEN) + overhang) + TOKEN)
    start = "x" * (MAX_ARGUMENT_CHARS // 2 - len(TOKEN) + overhang)
    assert "SS" not in stored_arguments([f"{start}{TOKEN} {'x' * MAX_ARGUMENT_CHARS}"])
