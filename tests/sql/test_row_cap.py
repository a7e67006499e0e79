"""The row cap is a LIMIT, whatever the statement's own."""

import pytest


@pytest.mark.parametrize(
    "ending",
    ["limit {}", "Limit {}", "limit\n{}", "limit  {}", "limit ({})", "limit - - {}", "fetch first {} rows only"],
)
def test_postgresql_stops_at_the_row_cap(caller, ending):
    """PostgreSQL would divide by zero if it went on past the row cap."""
    statement = "select 'é', 1 / (50 - n) from generate_series(1, 99) n " + ending
    assert len(caller.rows(statement.format(2))) == 2
    result = caller.attempt("query", statement=statement.format(99), max_rows=3)
    assert (result.get("row_count"), result.get("truncated")) == (3, True)


def test_a_limit_around_an_offset(caller):
    assert caller.rows("(select n from generate_series(1, 9) n order by n offset 1) limit 2") == [[2], [3]]
