from dataclasses import replace
from functools import partial

import asyncpg
import pytest

from app.core.dsn import parse_dsn
from app.core.errors import Failure
from app.core.model import Database
from app.tenantdb import registration
from tests.support.tools import run

TABLES = """
create table person as select 'ann' as name, '078-05' as ssn;
create view badge as select name || ssn as label from person;
create schema "Sales Team"; create table "Sales Team".lead as select 1 as id;
"""


@pytest.fixture
def superuser(cluster):
    return cluster.database()


@pytest.fixture
def admin(superuser):
    """Like a managed database's default login: it owns the data and makes roles, and is no superuser."""
    admin = superuser.new_role(f"alter database {superuser.name} owner to {{role}}", "createrole createdb")
    admin.execute(f"revoke all on database {admin.name} from public; {TABLES}")
    return admin


@pytest.fixture
def tenant(deployment):
    return deployment.tenant()


def provision(tenant, admin, *schemas, hide=(), write_url=None):
    return tenant.add_database(Database("main", admin.url, write_url, schemas), provision=True, hide=hide)[0]


def as_reader(tenant, statement):
    """Straight to PostgreSQL, so that only the role's privileges stand in the way."""

    async def fetch(url):
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()

    try:
        return run(fetch(tenant.snapshot().databases[0].url))
    except asyncpg.InsufficientPrivilegeError:
        return "denied"


def roles_of(tenant, superuser):
    return superuser.fetch("select rolname from pg_roles where rolname ^@ $1", f"gatepost_{tenant.name}_")


def test_only_a_reader_is_stored(tenant, admin):
    assert provision(tenant, admin).warnings == []
    assert roles_of(tenant, admin) == [(parse_dsn(tenant.snapshot().databases[0].url).user,)]
    assert tenant.caller().rows('select name, id from person, "Sales Team".lead') == [["ann", 1]]
    for statement in ("delete from person", "drop table person", "create schema mine", "table pg_authid"):
        assert as_reader(tenant, statement) == "denied"


def test_later_tables_and_schemas_of_every_owner_are_readable(tenant, superuser, admin):
    migrator = superuser.new_role(
        f"""grant {{role}} to {admin.user}; grant connect on database {admin.name} to {{role}};
            grant usage, create on schema public to {{role}}"""
    )
    provision(tenant, admin)
    admin.execute("create schema later; create table later.first as select 1")
    migrator.execute("create table second as select 2")
    assert tenant.caller().rows("select * from later.first, second") == [[1, 2]]


def test_what_the_admin_cannot_grant_is_reported(tenant, superuser, admin):
    superuser.execute("create table theirs ()")
    warnings = " ".join(provision(tenant, admin).warnings)
    assert "theirs is left out" in warnings
    assert "Tables that postgres makes later will not be readable" in warnings


def test_tenants_in_one_database_get_their_own_logins_and_schemas(deployment, tenant, admin):
    other = deployment.tenant()
    provision(tenant, admin, "Sales Team")
    assert provision(other, admin, "public").warnings == []
    admin.execute('create table later as select 1; create table "Sales Team".later as select 2')
    assert (other.caller().rows("table later"), tenant.caller().rows("table later")) == ([[1]], [[2]])
    assert as_reader(tenant, "table public.later") == as_reader(other, 'table "Sales Team".later') == "denied"


def test_tenants_that_would_share_tables_are_warned(deployment, tenant, admin):
    provision(tenant, admin)
    [warning] = provision(deployment.tenant(), admin, "Sales Team").warnings
    assert f"also serve {tenant.name}/main." in warning


def test_provisioning_again_does_not_forget_a_hidden_column(tenant, admin):
    provision(tenant, admin, hide=["person.ssn"])
    again = partial(registration.save, tenant.control, tenant.snapshot(), Database("main", admin.url), provision=True)
    with pytest.raises(Failure, match=r"Add --hide person\.ssn\."):
        run(again())
    run(again(hide=["person.ssn"]))
    assert as_reader(tenant, "select ssn from person") == "denied"


def test_a_hidden_column_is_hidden_in_views_too(tenant, admin):
    provision(tenant, admin, hide=["person.ssn"])
    admin.execute("create view later as table person")
    assert as_reader(tenant, "select name from person") == "ann"
    for statement in ("select ssn from person", "select person from person", "table badge", "table later"):
        assert as_reader(tenant, statement) == "denied"


def test_a_failure_leaves_no_role_behind(tenant, superuser, admin):
    attempts = {
        "needs a role that has CREATEROLE": lambda: provision(tenant, replace(admin.new_role(), name="postgres")),
        "no schema 'sales'": lambda: provision(tenant, admin, "sales"),
        "no column 'person.sn'": lambda: provision(tenant, admin, hide=["person.sn"]),
        "too privileged": lambda: provision(tenant, admin, write_url=superuser.url),
    }
    for words, attempt in attempts.items():
        with pytest.raises(Failure, match=words):
            attempt()
        assert roles_of(tenant, superuser) == []


def test_the_reader_sees_sequences_and_cannot_advance_them(tenant, admin):
    admin.execute("create sequence early")
    provision(tenant, admin)
    admin.execute("create sequence late")
    for name in ("early", "late"):
        assert as_reader(tenant, f"select last_value from {name}") == 1
        assert as_reader(tenant, f"select nextval('{name}')") == "denied"


def test_partitions_under_a_policy_show_no_statistics(tenant, admin):
    admin.execute(
        """create table t (id int) partition by list (id);
           create table middle partition of t default partition by list (id);
           create table leaf partition of middle default;
           insert into t values (1), (2), (2); analyze t;
           alter table t enable row level security; create policy p on t using (id = 1)"""
    )
    provision(tenant, admin)
    assert as_reader(tenant, "select sum(id) from t") == 1
    assert as_reader(tenant, "select count(*) from pg_stats where tablename in ('t', 'middle', 'leaf')") == 0


@pytest.mark.parametrize(("grant", "is_warned"), [("select", True), ("select (name)", False)])
def test_a_write_role_that_can_read_a_hidden_column_gets_a_warning(tenant, admin, grant, is_warned):
    writer = admin.new_role(
        f"grant connect on database {admin.name} to {{role}}; grant {grant}, update on person to {{role}}"
    )
    _, report = tenant.add_database(Database("main", admin.url, writer.url), provision=True, hide=["person.ssn"])
    assert any("can read person.ssn" in warning for warning in report.warnings) == is_warned
