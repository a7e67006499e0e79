import re

import pytest

from app.features.sql import describe
from app.postgres.catalog import loader
from app.postgres.driver.pools import Pools
from app.postgres.driver.wire import ResultLimit
from app.postgres.source import Sources
from tests.support.samples import sample_tenant
from tests.support.tools import eventually, run

SHOP = """
create table customer (id int primary key, email varchar(80) not null unique, joined timestamptz default now());
create table invoice (
    id bigint generated always as identity primary key, customer_id int references customer, total numeric(8, 2)
    check (total >= 0));
create index invoice_total on invoice (total desc) where total > 0;
create table memo (body text);
comment on table memo is E'What a customer\\nsaid';
create view big_invoice as select id from invoice where total > 100;
create table pair (a int, b int, primary key (b, a));
insert into memo select 'x' from generate_series(1, 42);
analyze memo;
"""


@pytest.fixture(scope="module")
def shop(deployment):
    return deployment.tenant(SHOP).caller()


def names(listing):
    return [re.split(r" \(|:", line)[0] for line in listing.splitlines()[1:] if "cursor=" not in line]


def test_the_overview_has_one_line_for_each_table(caller):
    heading, *lines = caller.call("describe_schema").splitlines()
    assert "~N rows is an estimate" in heading
    assert [re.sub(r"(, | \()~\d+ rows", "", line).replace("):", ":") for line in lines] == [
        '"Order": "Id" integer PK, "Ship To" zip, feeling mood(\'calm\',\'keen\')',
        "event (partitioned: day date, kind text",
        "note: id integer PK, body text, updated_at timestamp, delete boolean",
        "note_count (materialized view: total bigint /* Refreshed nightly */",
        "sales.lead: id bigint PK, in_country text, in_region text, FK(in_country, in_region) -> "
        "sales.region(country, code) -- People who asked for a quote",
        "sales.region: country text, code text, PK(country, code)",
    ]


def test_estimates_comments_and_key_order(shop):
    lines = shop.call("describe_schema").splitlines()
    assert "memo (~42 rows): body text -- What a customer said" in lines
    assert "pair: a integer, b integer, PK(b, a)" in lines


def test_detail_adds_what_the_overview_leaves_out(shop):
    text = shop.call("describe_schema", tables=["invoice", "PUBLIC.Customer", "big_invoice", "memos"])
    for part in [
        "id bigint PK not null generated as identity",
        "customer_id integer -> customer(id)",
        "CHECK (total >= 0::numeric)",
        "index invoice_total btree (total DESC) WHERE",
        "email varchar(80) UNIQUE not null",
        "joined timestamptz default now()",
        "referenced by invoice(customer_id)",
        "definition: SELECT",
        "no table 'memos' that you can read. Nearest: memo.",
    ]:
        assert part in text


def test_search_ranks_table_then_column_then_comment(shop):
    assert names(shop.call("describe_schema", search="customers")) == ["customer", "invoice", "memo"]
    assert "Nearest: invoice" in shop.call("describe_schema", search="invioce")


def test_changes_show_without_a_restart_and_only_what_is_readable_shows(deployment):
    tenant = deployment.tenant("create table secret (id int primary key); create table open (id int references secret)")
    caller = tenant.caller()
    assert "-> secret(id)" in caller.call("describe_schema")
    tenant.database.execute("create schema later; create table later.fresh (id int)")
    assert "later.fresh" in caller.call("describe_schema", tables=["fresh"])

    [[role]] = caller.rows("select current_user")
    tenant.database.execute(f"revoke select on secret from {role}; alter table open add extra text")
    eventually(lambda: "open: id integer, extra text" in caller.call("describe_schema"))
    assert "secret" not in caller.call("describe_schema") + caller.call("describe_schema", tables=["open"])
    assert caller.fail("describe_schema", tables=["secret"])["error"] == "not_found"


def test_five_thousand_tables_are_paged_under_the_byte_cap(deployment):
    tenant = deployment.tenant("")
    tenant.database.execute(
        """do $$ begin for n in 1..5000 loop
               execute format('create view table_%s as select 1 as id, 2 as column_%s', n, n);
               if n % 500 = 0 then commit; end if;
           end loop; end $$"""
    )
    caller, seen, cursor = tenant.caller(), [], {}
    while True:
        page = caller.call("describe_schema", **cursor)
        assert len(page.encode()) <= 80_000
        seen += names(page)
        if not (cursor := re.search(r'cursor="(?P<cursor>\w+)"$', page)):
            break
        cursor = cursor.groupdict()
    assert sorted(seen) == sorted(f"table_{n}" for n in range(1, 5001))
    assert names(caller.call("describe_schema", search="column_4321")) == ["table_4321"]
    assert "Nearest tables: table_4321," in caller.fail("query", statement="table tabel_4321")["hint"]
    assert caller.fail("describe_schema", cursor="nonsense")["error"] == "invalid_arguments"

    uris, cursor = [], {}
    while cursor is not None:
        page = caller.rpc("resources/list", **cursor)["result"]
        assert len(page["resources"]) < 5000
        uris += [resource["uri"] for resource in page["resources"]]
        cursor = {"cursor": page["nextCursor"]} if "nextCursor" in page else None
    assert len(set(uris)) == len(uris) == 5001


def test_the_schema_as_resources(caller, shop):
    def read(who, uri):
        return who.rpc("resources/read", uri=uri)

    assert read(caller, "pg://schema")["result"]["contents"][0]["text"] == caller.call("describe_schema")
    for resource in caller.rpc("resources/list")["result"]["resources"][1:]:
        assert "  " in read(caller, resource["uri"])["result"]["contents"][0]["text"]
        assert "error" in read(shop, resource["uri"])
    reference = {"type": "ref/resource", "uri": "pg://table/{name}"}
    completed = caller.rpc("completion/complete", ref=reference, argument={"name": "name", "value": "no"})
    assert completed["result"]["completion"]["values"] == ["note", "note_count"]


def test_pagilas_overview_is_small(deployment):
    overview = sample_tenant(deployment, "pagila").caller().call("describe_schema")
    assert len(names(overview)) == 23
    assert len(overview.encode()) < 5000


def test_constraints_that_may_not_hold_are_marked(deployment):
    caller = deployment.tenant(
        """create table a (id int primary key); create table b (id int); create table c (id int references a);
           alter table b add foreign key (id) references a not valid; alter table c disable trigger all;
           create unique index broken on b (id);
           update pg_index set indisvalid = false where indexrelid = 'broken'::regclass"""
    ).caller()
    overview, detail = caller.call("describe_schema"), caller.call("describe_schema", tables=["a", "b"])
    assert "id integer -> a(id) NOT VALID\nc: id integer -> a(id) NOT ENFORCED" in overview
    assert "referenced by b(id) NOT VALID" in detail
    assert "unique index broken btree (id) INVALID" in detail


def test_child_tables_are_counted_in_their_parent(deployment):
    tenant = deployment.tenant(
        """create table reading (value int); create table calibrated (factor int) inherits (reading); analyze;
           do $$ begin for n in 1..600 loop
               execute format('create table chunk_%s () inherits (reading); insert into chunk_%1$s values (1), (2)', n);
           end loop; end $$"""
    )
    caller = tenant.caller()
    assert caller.call("describe_schema").splitlines()[1:] == [
        "calibrated (~0 rows): value integer, factor integer",
        "reading (includes 601 child tables): value integer",
    ]
    tenant.database.execute("analyze")
    assert "(includes 601 child tables, ~1200 rows)" in caller.call("describe_schema", tables=["reading"])
    assert "chunk_7 (~2 rows)" in caller.call("describe_schema", tables=["chunk_7"])


def test_an_enum_is_spelled_out_once_and_not_without_end(deployment):
    labels = ", ".join(f"'l{n}'" for n in range(1500))
    caller = deployment.tenant(f"create type big as enum ({labels}); create table t (a big, b big)").caller()
    assert caller.call("describe_schema").endswith("'l29',…), b big")
    assert caller.call("describe_schema", tables=["t"]).endswith("'l999',…)\n  b big")


def test_tables_past_the_limit_are_still_found_by_name(deployment, monkeypatch):
    tenant = deployment.tenant("".join(f"create table t{n} (id int);" for n in range(5))).snapshot()
    monkeypatch.setattr(loader, "_TABLE_LIMIT", ResultLimit(2, 10**6))

    async def describe_both():
        sources = Sources(Pools(2))
        source = sources.get(tenant, None)
        try:
            return await describe.overview(source), await describe.detail(source, ["t4"])
        finally:
            await sources.pools.close_idle(0)

    overview, detail = run(describe_both())
    assert (names(overview), "more tables than can be listed" in overview) == (["t0", "t1"], True)
    assert detail.endswith("t4\n  id integer")
