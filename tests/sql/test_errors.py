"""An error says enough for the next try to be right."""

import pytest


@pytest.mark.parametrize(
    ("statement", "sqlstate", "at", "advice"),
    [
        ("select * from notes", "42P01", "notes", "Nearest tables: note"),
        ("select * from orders limit 5000", "42P01", "orders", '"Order"'),
        ("select * from lead", "42P01", "lead", "sales.lead"),
        ("select n.id from note", "42P01", "n.id", "FROM"),
        ("select '東京', bdy from note limit 5000", "42703", "bdy", "note.body"),
        ('select o.id from "Order" o', "42703", "o.id", '"Order"."Id"'),
        ("select zzz from note", "42703", "zzz", "note.updated_at"),
        ("select '東京' frm note", "42601", "note", "position"),
        ("select length(id) from note", "42883", "length", "explicit type casts"),
    ],
)
def test_an_error_has_its_state_position_and_a_way_forward(caller, statement, sqlstate, at, advice):
    failure = caller.fail("query", statement=statement)
    assert (failure["error"], failure["sqlstate"]) == ("sql_error", sqlstate)
    assert failure["position"] == statement.index(at) + 1
    assert advice in failure["hint"]


def test_a_column_is_suggested_once(caller):
    assert caller.fail("query", statement="select bdy from note")["hint"].count("note.body") == 1


def test_a_value_that_does_not_fit_is_named(caller):
    failure = caller.fail("query", statement="select $1 from note where id in ($2)", params=["a", [1, 2]])
    assert "= any($2)" in failure["hint"]


def test_another_tenant_learns_no_names(deployment, caller):
    stranger = deployment.tenant("create table unrelated ()").caller()
    assert "note" not in stranger.fail("query", statement="select * from notes")["hint"]
    assert stranger.fail("query", statement="select 1", database="other")["error"] == "not_found"


def test_a_missing_parameter_is_counted(caller):
    assert "takes 1 parameter, and the call gave 0." in caller.fail("query", statement="select $1")["message"]
