"""The guard reads a statement as this version of PostgreSQL does."""

import postgast
import pytest

from app.postgres.driver.dialect import NEW_KEYWORDS
from tests.support.packs import add_pack
from tests.support.writable import commit, writable_tenant


def test_the_keywords_that_this_server_lacks_are_known(cluster):
    keywords = postgast.pg_query_pb2.KeywordKind
    names = " ".join(name.removesuffix("_P") for name in postgast.pg_query_pb2.Token.keys() if name.isupper())  # noqa: SIM118
    in_parser = {
        names[token.start : token.end].lower()
        for token in postgast.scan(names).tokens
        if token.keyword_kind not in {keywords.NO_KEYWORD, keywords.UNRESERVED_KEYWORD}
    }
    on_server = {word for (word,) in cluster.superuser.fetch("select word from pg_get_keywords() where catcode <> 'U'")}
    assert in_parser - on_server == {word for word, version in NEW_KEYWORDS.items() if version > cluster.version}


def test_a_function_named_like_a_later_keyword_is_judged(deployment, cluster):
    names = [word for word, version in NEW_KEYWORDS.items() if version > cluster.version]
    arguments = {"json_value": "1, 2", "json_query": "1, 2", "json_exists": "1, 2", "merge_action": ""}
    caller = deployment.tenant(
        "".join(
            f"""create function "{name}"(int = 0, int = 0) returns int language sql as 'select 1';""" for name in names
        )
    ).caller()
    for name in names:
        failure = caller.fail("query", statement=f"select {name.upper()} /* c */ ({arguments.get(name, 1)}) ; -- c")
        assert f"{name}() is refused" in failure["message"]
    assert caller.rows("select pg_catalog.json_object('{a,1}'::text[]), '1'::json") == [['{"a" : "1"}', "1"]]


def test_a_table_named_like_a_later_keyword_works(deployment, cluster):
    if cluster.version >= 16:
        pytest.skip("system_user is a keyword from 16")
    tenant = writable_tenant(deployment, "create table system_user (id int)")
    add_pack(tenant, "name: p\ntools:\n- {name: ids, description: d, statement: select u.id from system_user u}")
    caller = tenant.caller(role="writer")
    commit(caller, statement="insert into system_user values (7);")
    assert caller.rows("select system_user.id from system_user") == caller.call("ids")["rows"] == [[7]]
    mistake = "select system_user.id from system_user 'é' x"
    assert caller.fail("query", statement=mistake)["position"] == mistake.index("'") + 1


def test_the_newest_syntax_runs(deployment, cluster):
    cluster.since(18)
    tenant = writable_tenant(deployment, "create extension btree_gist; create table t as select 1 as n")
    caller = tenant.caller(role="writer")
    assert commit(caller, statement="update t set n = 2 returning with (old as o) o.n, new.n")["rows"] == [[1, 2]]
    for statement in (
        "create table twice (n int, double int generated always as (n * 2) virtual)",
        "create table stay (room int, during daterange, primary key (room, during without overlaps))",
    ):
        assert commit(caller, statement=statement)["committed"]


def test_a_generic_plan_takes_no_parameters(cluster, caller):
    cluster.since(16)
    statement = "explain (generic_plan) select * from note where id = $1"
    assert "$1" in str(caller.rows(statement))
    assert "Leave out `params`" in caller.fail("query", statement=statement, params=[1])["hint"]


def test_the_schema_says_how_far_each_constraint_holds(deployment, cluster):
    cluster.since(18)
    caller = deployment.tenant(
        """create extension btree_gist; create table kind (id int primary key);
           create table room (id int, during daterange, primary key (id, during without overlaps));
           create table stay (room int, during daterange, kind int references kind not enforced, guest text,
                              foreign key (room, period during) references room);
           alter table stay add not null guest not valid"""
    ).caller()
    text = caller.call("describe_schema", tables=["room", "stay"])
    for part in (
        "PK(id, during WITHOUT OVERLAPS)",
        "FK(room, PERIOD during) -> room(id, PERIOD during)",
        "referenced by stay(room, PERIOD during)",
        "kind integer -> kind(id) NOT ENFORCED",
        "guest text not null NOT VALID",
    ):
        assert part in text
