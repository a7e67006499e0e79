"""A statement that is taken for an earlier one must name exactly what the parser would find in it."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.errors import Failure
from app.tenantdb.guard import check_read
from app.tenantdb.shapes import Shapes
from tests.support.tools import eventually

PIECES = [
    "1",
    "22",
    " ",
    ",",
    "'",
    "''",
    "'a'",
    "'),f(1),('",
    '"',
    "f",
    "g",
    "(",
    ")",
    "t",
    "e",
    "\\",
    "$",
    "--",
    "\n",
    "/*",
    "*/",
    ";",
    "é",
]
FILLER = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
FRAMES = [
    "select {}",
    "select f({})",
    "select '{}'",
    "select e'{}'",
    'select "f {}"()',
    "select t{}()",
    "select $x${}$x$",
    "select 1 {}",
]


def named(statement):
    return statement.kind, statement.calls, statement.relations, statement.operators, statement.parameters


@settings(max_examples=600)
@given(st.sampled_from(FRAMES), st.lists(FILLER, min_size=2, max_size=8))
def test_a_remembered_shape_never_hides_a_name(frame, fillers):
    shapes = Shapes()
    for sql in map(frame.format, fillers):
        with suppress(Failure):
            taken = shapes.check_read(sql)
            try:
                assert named(taken) == named(check_read(sql))
            except Failure as refused:
                # PostgreSQL refuses it the same way.
                assert refused.code == "sql_error"


def test_only_literals_may_differ():
    shapes = Shapes()
    first = shapes.check_read("select * from t1 where a = 1 and b = 'x' limit 5")
    second = shapes.check_read("select * from t1 where a = 22 and b = 'y' limit 5;")
    assert (second.identity, second.sql) == (first.identity, "select * from t1 where a = 22 and b = 'y' limit 5")
    assert shapes.check_read("select 'é' limit 5").identity is shapes.check_read("select 'a' limit 5").identity
    for other in ("t2 where a = 1 and b = 'x' limit 5", "t1 where a = 1 and b = 'x' limit 6"):
        assert shapes.check_read(f"select * from {other}").identity is not first.identity


def test_a_remembered_verdict_ends_when_the_function_changes(deployment):
    tenant = deployment.tenant("create function f(n int) returns int stable return n")
    caller = tenant.caller()
    assert [caller.rows(f"select f({n})") for n in range(3)] == [[[0]], [[1]], [[2]]]
    tenant.database.execute("alter function f volatile")
    eventually(lambda: caller.attempt("query", statement="select f(3)").get("error") == "read_only", 3)


@pytest.mark.parametrize(
    "ending",
    ["limit {}", "Limit {}", "limit\n{}", "limit  {}", "limit ({})", "limit - - {}", "fetch first {} rows only"],
)
def test_a_small_limit_is_not_taken_for_a_later_large_one(caller, ending):
    """PostgreSQL would divide by zero if it went on past the row cap."""
    statement = "select 'é', 1 / (50 - n) from generate_series(1, 99) n " + ending
    assert len(caller.rows(statement.format(2))) == 2
    result = caller.attempt("query", statement=statement.format(99), max_rows=3)
    assert (result.get("row_count"), result.get("truncated")) == (3, True)
