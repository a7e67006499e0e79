import re

import pytest

from app.core.errors import Failure
from app.core.model import Scope
from tests.support.packs import ORDERS_SQL, add_pack, wait_for_tool
from tests.support.streams import Peer
from tests.support.tools import ROOT, eventually
from tests.support.writable import commit, writable_tenant

THINGS = "create table things as select n as id, 'thing ' || n as name from generate_series(1, 20000) n;"


def pack(statement, *parameters, name="mine", tool="run", top="", extra=""):
    listed = ", ".join(f"{{{each}, description: d}}" for each in parameters)
    return f"""name: {name}
{top}
tools:
  - name: {tool}
    description: Runs.
    parameters: [{listed}]
    statement: |
      {statement}
    {extra}"""


def resource(keys):
    return f"name: mine\nresources: [{{name: r, uri: 'mine://r', description: d, {keys}}}]"


@pytest.fixture(scope="module")
def shop(deployment):
    tenant = writable_tenant(deployment, ORDERS_SQL)
    add_pack(tenant, "orders")
    return tenant


def test_a_packs_token_has_declared_tools_and_no_free_sql(shop):
    caller = shop.caller("writer", "writer", scopes=[Scope.PACKS])
    assert caller.tools() == ["whoami", "lookup_order"]
    assert {row[0] for row in caller.call("lookup_order", order_id="ord-1042")["rows"]} == {"ORD-1042"}
    assert caller.call("lookup_order", order_id="x' or '1'='1")["rows"] == []
    assert caller.fail("query", statement="select 1")["error"] == "forbidden"
    assert caller.fail("cancel_order", order_id="ORD-1042")["error"] == "forbidden"


def test_a_writing_tool_needs_confirmation(shop):
    order = shop.database.value("select min(id) from orders where status = 'paid'")
    writer = shop.caller("writer", "writer")
    assert writer.call("cancel_order", order_id=order)["committed"] is False
    assert shop.database.value("select status from orders where id = $1", order) == "paid"
    assert commit(writer, "cancel_order", order_id=order)["rows_affected"] == 1
    assert shop.database.value("select status from orders where id = $1", order) == "cancelled"


def test_a_pack_can_open_one_write_to_callers_without_free_writes(shop):
    statement = "update customers set country = 'FR' where id = 1"
    add_pack(shop, pack(statement, tool="move", extra="needs_write_scope: false"))
    reader = shop.caller()
    wait_for_tool(reader, "move")
    assert commit(reader, "move")["committed"]
    assert "execute" not in reader.tools()


def test_one_pack_serves_each_tenant_from_its_own_database(deployment, replica, tmp_path):
    first, second, third = (deployment.tenant(f"create table t as select {n} as n") for n in (1, 2, 3))
    callers = [tenant.caller().via(replica) for tenant in (first, second, third)]
    assert all("run" not in caller.tools() for caller in callers)
    (tmp_path / "p.yaml").write_text(pack("select n from t"))
    deployment.cli("pack", "add", f"{first.name},{second.name}", tmp_path / "p.yaml")
    for number, caller in enumerate(callers[:2], 1):
        wait_for_tool(caller, "run")
        assert caller.call("run")["rows"] == [[number]]
    assert "Unknown tool" in callers[2].rpc("tools/call", name="run")["error"]["message"]
    deployment.cli("pack", "remove", first.name, "mine", "--yes")
    eventually(lambda: "run" not in callers[0].tools(), 2)


def test_clients_hear_of_a_new_pack(deployment, replica, era):
    tenant = deployment.tenant("")
    caller = tenant.caller().via(replica)
    with Peer(caller, era).listen() as heard:
        add_pack(tenant, pack("select 1"))
        next(each for each in heard if each["method"] == "notifications/tools/list_changed")
        assert "run" in caller.tools()


def test_a_declared_read_runs_as_its_caller(deployment):
    tenant = deployment.tenant(
        "create table notes (owner text); insert into notes values ('ada'), ('bo'); "
        "alter table notes enable row level security"
    )
    tenant.database.execute(deployment.cli("db", "identity-sql", tenant.name, "main").stdout)
    tenant.database.execute("create policy own on notes using (owner = (select gatepost.actor()))")
    add_pack(tenant, pack("select owner, gatepost.actor() from notes"))
    callers = {actor: tenant.caller(actor) for actor in ("ada", "bo")}
    # Enough turns for the prepared statement to settle on one plan.
    for actor in [*callers] * 5:
        assert callers[actor].call("run")["rows"] == [[actor, actor]]


def test_every_type_is_bound(deployment):
    tenant = deployment.tenant("")
    kinds = ["string", "integer", "number", "boolean", "date", "list, items: integer"]
    statement = "select $1::text, $2::int, $3::numeric, $4::bool, $5::date, $6::int[]"
    add_pack(tenant, pack(statement, *(f"name: p{n}, type: {kind}" for n, kind in enumerate(kinds))))
    result = tenant.caller().call("run", p0="5", p1="5", p2=1.5, p3=True, p4="2027-01-31", p5="[1,2]")
    assert result["rows"] == [["5", 5, "1.5", True, "2027-01-31", "{1,2}"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (pack("select nope from orders"), 'pack.yaml:8: run: column "nope" does not exist'),
        (pack("select 1 from orders where placed_at > $1", "name: n, type: integer"), "n is declared as integer"),
        (pack("select 1 from orders where id = $1", "name: n, type: list"), "n is declared as list"),
        (pack("select pg_advisory_lock(1)"), "name it under `allow`"),
        (pack("select * from pg_authid", top="allow: [pg_authid]"), "permission denied"),
        (pack("select 1", tool="lookup_order"), "pack orders already has lookup_order"),
        (resource("statement: 'select 1 as id, 2 as id', template: '{{ rows }}'"), "two columns are named id"),
        (resource("statement: select 1, listing: select 1"), "the listing has 1 column,"),
        (pack("select nope", name="orders"), "nothing was changed"),
    ],
)
def test_a_bad_pack_is_refused_and_replaces_nothing(shop, text, expected):
    before = shop.snapshot().packs
    with pytest.raises(Failure) as refused:
        add_pack(shop, text)
    assert expected in str(refused.value)
    assert f"for {shop.name}," in str(refused.value)
    assert shop.snapshot().packs == before


def test_a_cut_result_gives_advice_that_needs_no_sql(shop):
    add_pack(shop, pack("select id from orders", name="few", tool="few", extra="max_rows: 2"))
    wait_for_tool(caller := shop.caller(), "few")
    result = caller.call("few")
    assert (result["row_count"], result["truncated"]) == (2, True)
    assert "Narrow the arguments" in result["hint"]


def test_allowed_names_serve_only_the_pack_and_the_read_still_cannot_write(deployment):
    tenant = deployment.tenant(
        """create table log (n int);
           create function peek(keep bool) returns int volatile security definer language plpgsql as
           $$ begin if keep then insert into log values (1); end if; return 7; end $$"""
    )
    add_pack(tenant, pack("select peek($1)", "name: keep, type: boolean", top="allow: [peek]"))
    caller = tenant.caller()
    assert caller.call("run", keep=False)["rows"] == [[7]]
    assert caller.fail("run", keep=True)["error"] == "read_only"
    assert caller.fail("query", statement="select peek(false)")["error"] == "read_only"


def test_a_declared_read_survives_alter_table(deployment):
    tenant = deployment.tenant(THINGS)
    add_pack(tenant, pack("select * from things where id = $1", "name: id, type: integer"))
    caller = tenant.caller()
    assert caller.call("run", id=1)["rows"] == [[1, "thing 1"]]
    tenant.database.execute("alter table things add column extra int default 9")
    assert caller.call("run", id=1)["rows"] == [[1, "thing 1", 9]]
    tenant.database.execute("alter table things alter id type text")
    assert caller.call("run", id=1)["rows"] == [["1", "thing 1", 9]]


@pytest.mark.parametrize(
    ("declared", "condition", "everything"),
    [("required: false", "$1::int is null", None), ("default: 0", "$1 = 0", None), ("required: true", "$1 = 0", 0)],
)
def test_optional_filters_never_get_a_generic_plan(deployment, declared, condition, everything):
    tenant = deployment.tenant(f"{THINGS} create index on things (id); analyze things")
    statement = f"""select (select count(*) from things where {condition} or id = $1) as found,
                          (select sum(generic_plans) from pg_prepared_statements where statement ~ 'things')"""
    add_pack(tenant, pack(statement, f"name: id, type: integer, {declared}", top="allow: [pg_prepared_statements]"))
    caller = tenant.caller()
    # Calls with no filter are what make a generic plan look as good as any.
    assert all(caller.call("run", id=everything)["rows"][0][0] == 20000 for _ in range(10))
    assert caller.call("run", id=5)["rows"] == [[1, None]]


def test_check_uses_database_url(deployment, shop, tmp_path):
    (tmp_path / "p.yaml").write_text(pack("select id from orderz"))
    done = deployment.cli("pack", "check", tmp_path / "p.yaml", check=False, DATABASE_URL=shop.database.url)
    assert done.returncode == 1
    assert 'p.yaml:8: run: relation "orderz" does not exist' in done.stderr
    assert "works for" in deployment.cli("pack", "check", "orders", "--tenant", shop.name).stderr


def test_the_documented_packs_work(deployment):
    tenant = writable_tenant(deployment, ORDERS_SQL)
    for example in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/packs.md").read_text(), re.DOTALL):
        add_pack(tenant, example)
    caller = tenant.caller()
    [[status, _]] = caller.call("lookup_order", order_id="ORD-1042")["rows"]
    prompt = caller.rpc("prompts/get", name="chase_order", arguments={"id": "ORD-1042"})["result"]
    assert prompt["messages"][0]["content"]["text"].endswith(f"ORD-1042 is {status}.")
