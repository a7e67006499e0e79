import json
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.codec import dumps, loads
from app.core.errors import Failure
from app.core.parameters import Parameter, check_arguments, input_schema
from tests.support.strategies import json_values

NAME = Parameter("name", "string", "A name.", required=True, max_length=5)
COUNT = Parameter("count", "integer", "How many.", default=10, minimum=1, maximum=99)
PRICE = Parameter("price", "number", "A price.", minimum=0)
URGENT = Parameter("urgent", "boolean", "Whether it is urgent.")
DUE = Parameter("due", "date", "When it is due.")
SIZES = Parameter("sizes", "list", "Some sizes.", items="string", enum=("s", "m"))
ALL = (NAME, COUNT, PRICE, URGENT, DUE, SIZES)


@given(st.sampled_from(ALL), json_values | json_values.map(json.dumps))
def test_any_value_is_refused_or_made_to_fit_the_schema(parameter, value):
    with suppress(Failure):
        checked = parameter.check(loads(json.dumps(value).encode()))
        jsonschema.validate(json.loads(dumps(checked)), parameter.schema())
        assert dumps(parameter.check(checked)) == dumps(checked)


@given(json_values.map(json.dumps))
def test_text_that_looks_like_json_stays_text(text):
    assert Parameter("note", "string", "A note.").check(text) == text


@pytest.mark.parametrize(
    ("parameter", "given_value", "expected"),
    [
        (COUNT, "5", "5"),
        (COUNT, 5.0, "5"),
        (PRICE, "0.10000000000000000001", "0.10000000000000000001"),
        (URGENT, "True", "true"),
        (NAME, 42, '"42"'),
        (DUE, " 2028-02-29 ", '"2028-02-29"'),
        (SIZES, '["s"]', '["s"]'),
    ],
)
def test_what_models_send_is_converted(parameter, given_value, expected):
    assert dumps(parameter.check(given_value)) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": None}, "name is missing"),
        ({"name": "toolong"}, "name is too long"),
        ({"name": "a\0"}, "no NUL"),
        ({"tenant": "other"}, "no argument 'tenant'"),
        ({"count": True}, "count must be a whole number"),
        ({"count": 1.5}, "count must be a whole number"),
        ({"count": 0}, "at least 1"),
        ({"count": 100}, "at most 99"),
        ({"price": "1,5"}, "price must be a number"),
        ({"urgent": 1}, "true or false"),
        ({"due": "01/02/2027"}, "a date such as"),
        ({"due": "2027-02-29"}, "a date such as"),
        ({"sizes": ["xl"]}, "one of: s, m"),
    ],
)
def test_a_refusal_names_the_cause(arguments, message):
    with pytest.raises(Failure, match=message) as refusal:
        check_arguments(ALL, {"name": "a"} | arguments)
    assert refusal.value.code == "invalid_arguments"


def test_null_takes_the_default_and_values_come_in_declared_order():
    checked = check_arguments((NAME, COUNT, PRICE), {"count": None, "name": "a"})
    assert list(checked.items()) == [("name", "a"), ("count", 10), ("price", None)]


def test_the_schema_is_valid_and_closed():
    schema = input_schema(ALL)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert (schema["required"], schema["additionalProperties"]) == (["name"], False)
