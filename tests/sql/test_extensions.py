"""Functions that common extensions mark volatile, and that only read."""

import pytest

from app.core.errors import Failure
from tests.support.packs import add_pack

POINTS = "from (values ('POINT(0 0)'::geometry), ('POINT(1 1)')) points(p)"
NEAREST = """
name: p
tools:
  - name: nearest
    description: d
    parameters: [{{name: embedding, description: d, {type}}}]
    statement: select id from item order by embedding <-> $1::vector limit 1
"""


def tenant_with(deployment, *extensions, script=""):
    available = {name for (name,) in deployment.database.fetch("select name from pg_available_extensions")}
    if missing := set(extensions) - available:
        assert deployment.cluster.version < 18, f"{missing} is not installed: run scripts/test-versions 18"
        pytest.skip(f"{', '.join(missing)} is installed for PostgreSQL 18 only")
    return deployment.tenant("".join(f'create extension "{name}";' for name in extensions) + script)


def test_postgis(deployment):
    caller = tenant_with(deployment, "postgis", "postgis_topology").caller()
    for expression in (
        *("st_collect(p)", "st_makeline(p)", "st_polygonize(p)", "st_union(p)", "st_clusterwithin(p, 1)"),
        *("st_clusterintersecting(p)", "st_clusterkmeans(p, 1) over ()", "st_clusterdbscan(p, 1, 1) over ()"),
        *("st_srid(p)", "st_simplify(p, 1)", "st_asgml(p)", "st_symmetricdifference(p, p)", "postgis_full_version()"),
    ):
        assert caller.rows(f"select {expression} {POINTS}")
    for call in ("addgeometrycolumn('t', 'g', 0, 'POINT', 2)", "postgis_extensions_upgrade()", "createtopology('t')"):
        assert caller.fail("query", statement=f"select {call}")["error"] == "read_only"


def test_contrib(deployment):
    script = "create table t (id int primary key); grant execute on all functions in schema public to public"
    caller = tenant_with(deployment, "pgstattuple", "intagg", "pg_trgm", "dblink", script=script).caller()
    for call in ("pgstattuple('t')", "pgstatindex('t_pkey')", "int_array_aggregate(1)", "pg_control_checkpoint()"):
        assert caller.rows(f"select {call}")
    for call in ("set_limit(0.1)", "dblink_exec('x')"):
        assert caller.fail("query", statement=f"select {call}")["error"] == "read_only"


def test_a_tenants_own_function_of_such_a_name_gets_no_pass(deployment):
    caller = deployment.tenant("create function st_collect(int) returns int language sql as 'select 1'").caller()
    assert caller.fail("query", statement="select st_collect(1)")["error"] == "read_only"


def test_a_pack_takes_a_vector_as_a_list(deployment):
    script = "create table item (id int, embedding vector(2)); insert into item values (1, '[0,0]'), (2, '[5,5]')"
    tenant = tenant_with(deployment, "vector", script=script)
    with pytest.raises(Failure, match="Declare it as list or string"):
        add_pack(tenant, NEAREST.format(type="type: boolean"))
    add_pack(tenant, NEAREST.format(type="type: list, items: number"))
    assert tenant.caller().call("nearest", embedding=[4.5, 4])["rows"] == [[2]]
