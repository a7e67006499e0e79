import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp_types import ElicitResult

from app.core.errors import Failure
from app.core.model import Database
from tests.support import gate
from tests.support.streams import Peer, tool_result
from tests.support.tools import eventually
from tests.support.writable import commit, writable_tenant

DELETE = "delete from notes where owner = 'second@example.com'"
INSERT = "insert into notes (body) values ($1) returning body"


def count(tenant):
    return tenant.database.value("select count(*) from notes")


def test_execute_is_listed_only_for_a_writer_with_a_write_url(deployment, tenant, writer):
    assert "execute" in writer.tools()
    assert "execute" not in tenant.caller("reader").tools()
    assert tenant.caller("reader").fail("execute", statement=DELETE)["error"] == "forbidden"
    assert "execute" not in deployment.tenant("").caller(role="writer").tools()
    tenant.set(writes="off")
    eventually(lambda: "execute" not in writer.tools())


def test_a_preview_changes_nothing_and_its_confirmation_commits_once(tenant, writer):
    preview = writer.call("execute", statement=INSERT, params=["new"])
    assert (preview["rows_affected"], preview["committed"], preview["rows"]) == (1, False, [["new"]])
    assert count(tenant) == 3

    first, again = (writer.call("execute", statement=INSERT, params=["new"], confirm=preview["confirm"]) for _ in "12")
    assert first == again
    assert first["committed"] is True
    assert count(tenant) == 4
    records = tenant.audit("outcome, arguments")
    assert [outcome for outcome, _ in records] == ["previewed", "started", "ok", "repeated"]
    assert preview["confirm"] not in str(records)


def test_ten_confirmations_across_two_replicas_make_one_write(tenant, writer, replica):
    arguments = {"statement": "insert into notes (body) select pg_sleep(0.2)::text returning id"}
    arguments["confirm"] = writer.call("execute", **arguments)["confirm"]
    with ThreadPoolExecutor(10) as pool:
        results = list(pool.map(lambda each: each.call("execute", **arguments), [writer, writer.via(replica)] * 5))
    assert results == [results[0]] * 10
    assert count(tenant) == 4


def test_a_confirmation_fits_only_its_own_call(deployment, tenant, writer):
    confirm = writer.call("execute", statement=INSERT, params=["x"])["confirm"]
    stranger = writable_tenant(deployment, "create table notes (body text)").caller("first@example.com", "writer")
    for caller, arguments in [
        (writer, {"statement": INSERT, "params": ["x"], "confirm": True}),
        (writer, {"statement": INSERT, "params": ["y"], "confirm": confirm}),
        (writer, {"statement": DELETE, "confirm": confirm}),
        (tenant.caller("second@example.com", "writer"), {"statement": INSERT, "params": ["x"], "confirm": confirm}),
        (stranger, {"statement": INSERT, "params": ["x"], "confirm": confirm}),
    ]:
        assert caller.fail("execute", **arguments)["error"] == "confirmation_invalid"
    assert count(tenant) == 3


def test_a_changed_row_count_rolls_back(tenant, writer):
    confirm = writer.call("execute", statement=DELETE)["confirm"]
    tenant.database.execute("update notes set owner = 'second@example.com'")
    failure = writer.fail("execute", statement=DELETE, confirm=confirm)
    assert "affects 3 rows" in failure["message"]
    assert count(tenant) == 3
    assert writer.fail("execute", statement=DELETE, confirm=confirm) == failure


def test_a_preview_checks_deferred_constraints(writer):
    assert writer.fail("execute", statement="insert into tags values (99)")["sqlstate"] == "23503"


def test_returned_rows_are_capped_and_all_rows_are_counted(writer):
    result = commit(writer, statement="insert into notes (body) select g from generate_series(1, 500) g returning id")
    assert (result["rows_affected"], len(result["rows"]), result["truncated"]) == (500, 100, True)


def test_ddl_shows_in_the_schema_at_once(tenant, writer):
    tenant.database.execute(
        f"alter default privileges for role {tenant.writer_login.user} grant select on tables to public"
    )
    assert "fresh" not in writer.call("describe_schema")
    commit(writer, statement="create table fresh (id serial, at timestamptz default clock_timestamp())")
    assert "fresh" in writer.call("describe_schema")


def test_ordinary_changes_to_data_and_structure_commit(cluster, tenant, writer):
    for statement in [
        "create type size as enum ('s')",
        "alter type size add value 'm'",
        "create table item (id int generated always as identity primary key, size size, at float default random())",
        "create table part (item_id int references item on delete cascade, n bigint default nextval('notes_id_seq'))",
        "alter table item add column name text, add constraint named check (name <> '')",
        "alter table item rename name to title",
        "create unique index on item (lower(title))",
        "comment on column item.title is 'drop table'",
        "create view mine with (security_barrier = true) as table item",
        "insert into item (title) values ('a') on conflict (lower(title)) do update set size = 'm';",
        "with wanted as (select id from item for update) update item set size = 's' where id in (table wanted)",
        "merge into part using item on id = item_id when not matched then insert values (id)"
        if cluster.version >= 15
        else "insert into part select id from item",
        "create table copied as select title, size::text from item",
        "truncate part",
        "drop view mine",
    ]:
        assert commit(writer, statement=statement)["committed"], statement
    assert tenant.database.fetch("table copied") == [("a", "s")]


def test_an_error_names_the_nearest_table(writer):
    assert "Nearest tables: notes" in writer.fail("execute", statement="delete from note")["hint"]


def test_a_preview_neither_waits_long_for_a_lock_nor_keeps_one(tenant, writer):
    tenant.database.execute(f"{gate.SCRIPT}; grant all on gate to public")
    writer.call("execute", statement="delete from gate")
    tenant.database.execute("begin; lock table gate nowait; commit")
    with gate.Gate(tenant.database):
        assert writer.fail("execute", statement="delete from gate")["sqlstate"] == "55P03"


def test_a_write_to_a_table_with_no_policy_says_why_it_found_nothing(tenant, writer):
    tenant.database.execute("alter table notes enable row level security")
    preview = writer.call("execute", statement=DELETE)
    assert preview["rows_affected"] == 0
    assert "hides every row of notes" in preview["notice"]


def test_a_confirmation_whose_client_left_can_be_repeated(tenant, writer):
    tenant.database.execute(f"{gate.SCRIPT}; grant all on gate to public")
    arguments = {"statement": "insert into notes (body) select id from gate"}
    arguments["confirm"] = writer.call("execute", **arguments)["confirm"]
    peer = Peer(writer)
    request = peer.call("execute", **arguments)
    request["params"]["_meta"] = {"progressToken": 1}
    with gate.Gate(tenant.database) as closed:
        with peer.stream(request):
            assert ("execute", "started") in eventually(lambda: tenant.audit()[2:])
        closed.wait_for(0)
    assert count(tenant) == 3
    assert writer.call("execute", **arguments)["committed"]
    assert count(tenant) == 4


def test_an_error_in_place_of_the_persons_answer_means_no(tenant, writer):
    confirm = writer.call("execute", statement=DELETE)["confirm"]
    peer = Peer(writer, elicitation={})
    with peer.stream(peer.call("execute", statement=DELETE, confirm=confirm)) as stream:
        peer.post({"jsonrpc": "2.0", "id": next(stream)["id"], "error": {"code": -32603, "message": "Nobody there"}})
        assert tool_result(next(stream))["error"] == "forbidden"
    assert writer.fail("execute", statement=DELETE, confirm=confirm)["error"] == "forbidden"
    assert count(tenant) == 3


def test_a_confirmation_expires(deployment, tenant, writer):
    confirm = writer.call("execute", statement=DELETE)["confirm"]
    later = "import sys, time; now = time.time; time.time = lambda: now() + 301; from app.cli.main import main; main()"
    future = deployment.serve(command=(sys.executable, "-c", later, "serve"))
    try:
        assert "expired" in writer.via(future).fail("execute", statement=DELETE, confirm=confirm)["message"]
    finally:
        future.stop()
    assert count(tenant) == 3


def test_the_write_role_is_checked_like_the_reader(deployment, tenant):
    reader = tenant.database.new_role()
    for login, reason in [(tenant.database, "too privileged"), (reader, "same role")]:
        with pytest.raises(Failure, match=reason):
            deployment.tenant().add_database(Database("main", reader.url, login.url))


def test_statements_beyond_data_and_structure_are_refused(writer):
    for statement in [
        "commit",
        "set role postgres",
        "do $$ begin end $$",
        "call p()",
        "copy notes from stdin",
        "grant select on notes to public",
        "create function f() returns int language sql as 'select 1'",
        "create role r",
        "drop function f",
        "create policy p on notes using (true)",
        "drop policy p on notes",
        "alter policy p on notes rename to q",
        "alter table notes disable row level security",
        "alter table notes owner to postgres",
        "alter table notes disable trigger all",
        "alter view v reset (security_invoker)",
        "drop table notes cascade",
        "create temp table t (a int)",
        "update pg_settings set setting = '0' where name = 'statement_timeout'",
        "with gone as (delete from notes) insert into tags values (1)",
        "with gone as (delete from notes) select 1",
        "create view v as select pg_advisory_lock(1)",
        "create view v as select query from pg_stat_activity",
        "create table t (a text default set_config('role', 'x', false))",
        "create table t (a int check (pg_terminate_backend(a)))",
        "insert into notes (body) values (setval('notes_id_seq', 1))",
        "delete from notes; delete from tags",
    ]:
        assert writer.fail("execute", statement=statement)["error"] == "read_only", statement


@pytest.mark.parametrize(("action", "left"), [("accept", 1), ("decline", 3), ("cancel", 3)])
async def test_the_person_is_asked_too(tenant, writer, era, action, left):
    asked = []

    async def answer(_context, params):
        asked.append(params.message)
        return ElicitResult(action=action)

    async with writer.official(era, elicitation_callback=answer) as client:
        preview = json.loads((await client.call_tool("execute", {"statement": DELETE})).content[0].text)
        result = await client.call_tool("execute", {"statement": DELETE, "confirm": preview["confirm"]})
    [question] = asked
    assert DELETE in question
    assert "2 rows" in question
    assert (result.is_error, count(tenant)) == (action != "accept", left)


def test_replacing_a_view_keeps_its_protections(cluster, writer):
    options = "security_barrier = true, check_option = local" + ", security_invoker = true" * (cluster.version >= 15)
    commit(writer, statement=f"create view mine with ({options}) as select id from notes")
    for weaker in ("", "with (security_barrier)", f"with ({options.replace('true', 'off')})"):
        refusal = writer.fail("execute", statement=f"create or replace view public.mine {weaker} as table notes")
        assert refusal["hint"] == f"Write WITH ({options}) before AS."
    assert commit(writer, statement=f"create or replace view mine with ({options}) as table notes")["committed"]
