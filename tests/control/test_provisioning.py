from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from app.core.dsn import parse_dsn
from app.core.errors import Failure
from app.core.model import Database
from tests.support.provisioning import as_reader, provision, provision_again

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
    admin = superuser.new_owner()
    admin.execute(f"revoke all on database {admin.name} from public; {TABLES}")
    return admin


@pytest.fixture
def tenant(deployment):
    return deployment.tenant()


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


@pytest.mark.parametrize("owns_one_table", [False, True])
def test_an_admin_who_cannot_grant_changes_nothing_and_learns_the_fix(tenant, superuser, admin, owns_one_table):
    weak = superuser.new_role(
        f"""grant connect on database {admin.name} to {{role}} with grant option;
            grant usage on schema public to {{role}} with grant option""",
        "createrole",
    )
    if owns_one_table:
        superuser.execute(f"create table own (); alter table own owner to {weak.user}")
    with pytest.raises(Failure, match=f"GRANT {admin.user} TO {weak.user}") as refusal:
        provision(tenant, weak)
    assert (roles_of(tenant, superuser), tenant.snapshot().databases) == ([], ())
    superuser.execute(refusal.value.hint.partition("\n")[2])
    provision(tenant, weak)
    assert tenant.caller().rows('select name, id from person, "Sales Team".lead') == [["ann", 1]]


def test_a_weak_admin_does_not_replace_a_working_reader(tenant, superuser, admin):
    provision(tenant, admin)
    before = tenant.snapshot().databases
    with pytest.raises(Failure, match="GRANT"):
        provision_again(tenant, superuser.new_role(f"grant connect on database {admin.name} to {{role}}", "createrole"))
    assert (tenant.snapshot().databases, as_reader(tenant, "select name from person")) == (before, "ann")


def test_provisioning_again_fails_no_call_and_keeps_what_was_added_by_hand(deployment, tenant, superuser, admin):
    provision(tenant, admin)
    admin.execute(deployment.cli("db", "identity-sql", tenant.name).stdout)
    [(role,)], caller = roles_of(tenant, superuser), tenant.caller("ann")
    superuser.execute(f"create table theirs as select 1; grant select on theirs to {role}")
    with ThreadPoolExecutor() as threads:
        again = threads.submit(provision_again, tenant, admin, hide=["person.ssn"])
        for is_last in iter(again.done, None):
            assert caller.rows("select gatepost.actor(), name from person, theirs") == [["ann", "ann"]]
            if is_last:
                break
        again.result()
    assert roles_of(tenant, superuser) == [(role,)]


def test_a_reader_in_place_of_ones_own_role_is_known_to_actor(deployment, tenant, admin):
    own, next_own = (admin.new_role(f"grant connect on database {admin.name} to {{role}}") for _ in range(2))
    tenant.add_database(Database("main", own.url))
    admin.execute(deployment.cli("db", "identity-sql", tenant.name).stdout)
    provision_again(tenant, admin)
    assert tenant.caller("ann").rows("select gatepost.actor(), name from person") == [["ann", "ann"]]
    assert "does not know this role" in deployment.cli("db", "set", tenant.name, "main", "--url", next_own.url).stderr


def test_provisioning_again_repairs_a_login_and_follows_the_schemas(tenant, superuser, admin):
    provision(tenant, admin)
    superuser.execute(f"alter role {roles_of(tenant, superuser)[0][0]} nologin password 'changed'")
    for schema, other in (("public", '"Sales Team"'), ('"Sales Team"', "public")):
        provision_again(tenant, admin, schemas=(schema.strip('"'),))
        name = f"made_{len(schema)}"
        admin.execute(f"create table {schema}.{name} as select 1; create table {other}.{name} as select 2")
        assert (as_reader(tenant, f"table {schema}.{name}"), as_reader(tenant, f"table {other}.{name}")) == (
            1,
            "denied",
        )
    assert as_reader(tenant, "table public.person") == "denied"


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


def test_a_failed_login_that_is_not_about_the_password_changes_nothing(tenant, superuser, admin):
    provision(tenant, admin)
    [(role,)] = roles_of(tenant, superuser)
    superuser.execute(f"alter role {role} connection limit 0")
    with pytest.raises(Failure, match="too many connections"):
        provision_again(tenant, admin, hide=["person.ssn"])
    superuser.execute(f"alter role {role} connection limit -1")
    assert as_reader(tenant, "select ssn from person") == "078-05"


def test_a_reader_that_is_replaced_can_no_longer_log_in(deployment, tenant, superuser, admin):
    provision(tenant, admin)
    own = admin.new_role(f"grant connect on database {admin.name} to {{role}}")
    assert "password is removed" in deployment.cli("db", "set", tenant.name, "main", "--url", own.url).stderr
    [(role,)] = roles_of(tenant, superuser)
    assert superuser.value("select rolpassword from pg_authid where rolname = $1", role) is None


def test_the_printed_grants_are_enough_for_any_admin(tenant, superuser):
    schema_owner, table_owner = superuser.new_role(), superuser.new_role("alter role {role} set search_path = app")
    weak = superuser.new_role(
        "create table migrations (); alter table migrations owner to {role}", "createrole noinherit"
    )
    superuser.execute(
        f"""create schema app authorization {schema_owner.user}; create table app.a (); create table app.b ();
            alter table app.a owner to {table_owner.user}; alter table app.b owner to {table_owner.user}"""
    )
    with pytest.raises(Failure, match="nothing was changed") as refusal:
        provision(tenant, weak)
    superuser.execute(refusal.value.hint.partition("\n")[2])
    provision(tenant, weak)
    assert tenant.caller().rows("select count(*) from a, b") == [[0]]


def test_another_admin_can_narrow_what_an_earlier_one_granted(tenant, superuser):
    superuser.execute("create table person as select 'ann' as name, '078-05' as ssn")
    provision(tenant, superuser.new_role("grant select on person to {role} with grant option", "createrole"))
    provision_again(tenant, superuser, hide=["person.ssn"])
    assert (as_reader(tenant, "select name from person"), as_reader(tenant, "table person")) == ("ann", "denied")
