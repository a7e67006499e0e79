"""Queries that other people wrote, on their databases, answered as psql answers them."""

import json

import pytest

from tests.support.samples import SAMPLES, psql, sample_tenant

QUERY_SETS = ["academic", "atis", "broker", "car_dealership", "derm_treatment", "ewallet"]
CELL, ROW, RESULT, NULL = "\x1c", "\x1d", "\x1e", "\x1f"


def psql_results(login, statements):
    commands = [part for statement in statements for part in ("-c", statement, "-c", rf"\echo -n {RESULT}")]
    output = psql(login, "-At", "-F", CELL, "-R", ROW, "-P", f"null={NULL}", *commands)
    return [
        [row.split(CELL) for row in result.removesuffix("\n").split(ROW)] if result else []
        for result in output.split(RESULT)[:-1]
    ]


def as_psql_prints(cell):
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return NULL if cell is None else "ft"[cell] if isinstance(cell, bool) else str(cell)


def assert_agrees_with_psql(tenant, statements):
    caller = tenant.caller()
    for statement, expected in zip(statements, psql_results(tenant.database, statements), strict=True):
        result = caller.call("query", statement=statement, max_rows=20_000)
        assert not result["truncated"]
        assert [list(map(as_psql_prints, row)) for row in result["rows"]] == expected, statement


@pytest.mark.parametrize("name", QUERY_SETS)
def test_a_query_set_agrees_with_psql(deployment, name):
    tenant = sample_tenant(deployment, f"defog_{name}")
    lines = (SAMPLES / f"defog_{name}/queries.jsonl").read_text(encoding="utf-8").splitlines()
    assert_agrees_with_psql(tenant, [json.loads(line)["sql"] for line in lines])


@pytest.mark.parametrize("name", ["pagila", "chinook"])
def test_every_table_and_view_agrees_with_psql(deployment, name):
    tenant = sample_tenant(deployment, name, max_rows=20_000, max_result_bytes=5_000_000)
    relations = tenant.database.fetch(
        """select oid::regclass::text from pg_class where relkind in ('r', 'p', 'v') and not relispartition
           and relnamespace = 'public'::regnamespace"""
    )
    assert len(relations) > 10
    assert_agrees_with_psql(tenant, [f"select * from {name} t order by t::text" for (name,) in relations])


PAGILA = [
    "select payment_date::date, sum(amount) from payment group by 1 order by 1 limit 40",
    "select count(*) from rental where rental_date between '2022-05-25' and '2022-05-26 09:00'",
    "select rental_date, return_date - rental_date from rental order by rental_id limit 20",
    "select title, rating, special_features from film where fulltext @@ to_tsquery('shark & tank') order by 1",
    "select * from sales_by_film_category order by 1",
    "(select customer_id, last_day(last_update) from customer order by 1 offset 3) limit 2",
]


async def test_the_official_client_gets_psqls_answers_from_pagila(deployment, era):
    tenant = sample_tenant(deployment, "pagila")
    async with tenant.caller().official(era) as client:
        for statement, expected in zip(PAGILA, psql_results(tenant.database, PAGILA), strict=True):
            rows = json.loads((await client.call_tool("query", {"statement": statement})).content[0].text)["rows"]
            assert expected
            assert [list(map(as_psql_prints, row)) for row in rows] == expected, statement
