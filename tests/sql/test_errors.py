"""An error says enough for the next try to be right."""

import pytest

from app.core.errors import Failure
from app.core.model import Database
from app.postgres.guard.read_guard import check_read
from app.postgres.guard.write_guard import check_write
from tests.support.packs import add_pack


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


@pytest.mark.parametrize(
    ("check", "statement", "words"),
    [
        (check_read, "explain update t set a = 1", "EXPLAIN of UPDATE. To see how its rows would be found"),
        (check_write, "explain analyze delete from t", "EXPLAIN of DELETE"),
        (check_read, "/* c */ analyze t", "^ANALYZE is not a read.*outside the gateway"),
        (check_read, "revoke all on t from r", "^REVOKE is"),
        (check_read, "create unique index on t (a)", "^CREATE INDEX is.*execute tool"),
        (check_read, "with x as (select 1) update t set a = 1", "^UPDATE is"),
        (check_write, "call tidy()", "^CALL does not run here"),
        (check_write, "create or replace function f() returns int return 1", "^CREATE FUNCTION does not"),
    ],
)
def test_a_refusal_names_what_was_sent(check, statement, words):
    with pytest.raises(Failure, match=words):
        check(statement)


def test_a_table_in_the_tenants_other_database_is_pointed_out(deployment, cluster):
    tenant, stranger = deployment.tenant(""), deployment.tenant("").caller()
    tenant.add_database(Database("billing", cluster.database("create table invoice ()").url), provision=True)
    caller, advice = tenant.caller(), 'call again with database="billing"'
    assert advice in caller.fail("query", statement="table invoice")["hint"]
    assert advice in caller.fail("describe_schema", tables=["invoice"])["message"]
    assert advice in caller.call("describe_schema", search="invoice")
    assert "billing" not in stranger.fail("query", statement="table invoice")["hint"]


@pytest.mark.parametrize(
    "statement",
    [
        "select id from note order by $1",
        "select id from note order by id, lower($1::text) desc",
        "select count(*) from note group by $1::text",
        "select distinct on ($1::text) id from note",
        "select rank() over (partition by $1::text) from note",
        "select string_agg(body, '' order by $1::text) from note",
    ],
)
def test_a_parameter_cannot_stand_for_a_column(awkward, caller, statement):
    assert "case when $1 = 'price' then price end" in caller.fail("query", statement=statement, params=["id"])["hint"]
    parameters = "[{name: a, type: string, description: d}]"
    tool = f'{{name: t, description: d, parameters: {parameters}, statement: "{statement}"}}'
    with pytest.raises(Failure, match="does nothing"):
        add_pack(awkward, f"name: p\ntools: [{tool}]")


@pytest.mark.parametrize("key", ["case when $1 = 1 then id end", "count(1) * $1", "random() * $1", "id + $1"])
def test_a_parameter_can_be_part_of_a_key(caller, key):
    assert len(caller.rows(f"select id from note group by id order by {key}", 1)) == 2
