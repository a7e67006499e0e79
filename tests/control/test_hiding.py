"""Hidden columns stay hidden: in their copies, and when the database is provisioned again."""

import pytest

from app.core.errors import Failure
from app.core.model import Database
from tests.support.provisioning import as_reader, provision, provision_again
from tests.support.tools import run

PEOPLE = """
create table people (
    id int primary key, email text, last4 text generated always as (right(ssn, 4)) stored,
    shout text generated always as (upper(email)) stored, ssn text unique);
insert into people (id, email, ssn) values (1, 'a@example.com', '078-05-1120');
create view short as select last4 from people;
create table visits (ssn text references people (ssn), day int);
create table keys (secret text);
"""
READS = {
    "ssn": "select ssn from people",
    "last4": "select last4 from people",
    "short": "table short",
    "visits.ssn": "select ssn from visits",
    "email": "select email from people",
    "shout": "select shout from people",
    "keys": "table keys",
}


@pytest.fixture
def admin(cluster):
    admin = cluster.database().new_owner()
    admin.execute(PEOPLE)
    return admin


@pytest.fixture
def tenant(deployment, admin):
    tenant = deployment.tenant()
    provision(tenant, admin, hide=["people.ssn"])
    return tenant


def denied(tenant):
    return [name for name, statement in READS.items() if as_reader(tenant, statement) == "denied"]


def forget_the_list(tenant):
    """As release 0.1.0 left it."""
    run(tenant.control.fetch("update tenant_database set hidden = null where tenant_id = $1", tenant.id))


def test_what_is_made_from_a_hidden_column_is_hidden(tenant):
    assert denied(tenant) == ["ssn", "last4", "short", "visits.ssn"]
    assert (
        "can read: people.id, people.email, people.shout."
        in tenant.caller().fail("query", statement="table people")["hint"]
    )


def test_a_virtual_column_too(cluster, tenant, admin):
    cluster.since(18)
    admin.execute("alter table people add copy text generated always as (ssn || '') virtual")
    provision_again(tenant, admin)
    assert as_reader(tenant, "select copy from people") == "denied"


def test_the_list_grows_and_shrinks_only_when_asked(deployment, tenant, admin):
    def change(*options):
        return deployment.cli(
            "db", "set", tenant.name, "main", "--url", admin.url, "--provision", *options, check=False
        )

    assert change("--hide", "people.email").returncode == change().returncode == 0
    assert denied(tenant) == ["ssn", "last4", "short", "visits.ssn", "email", "shout"]
    assert deployment.listing("db", "list", tenant.name)[0]["hidden"] == ["public.people.ssn", "public.people.email"]
    assert "stays hidden" in change("--unhide", "people.last4").stderr
    change("--unhide", "PEOPLE.ssn")
    assert denied(tenant) == ["email", "shout"]
    change("--unhide", "people.email")
    admin.execute("create table later as select 1")
    assert (denied(tenant), as_reader(tenant, "table later")) == ([], 1)


def test_hiding_ends_the_grants_on_future_tables(deployment, admin):
    tenant = deployment.tenant()
    provision(tenant, admin)
    provision_again(tenant, admin, hide=["people.ssn"])
    admin.execute("create view later as select ssn from people")
    assert as_reader(tenant, "select ssn from people") == as_reader(tenant, "table later") == "denied"


def test_a_new_column_becomes_readable_and_a_renamed_one_does_not(tenant, admin):
    admin.execute("alter table people rename ssn to tax_id")
    with pytest.raises(Failure, match=r"--unhide public\.people\.ssn"):
        provision_again(tenant, admin)
    admin.execute("alter table people add ssn text, add city text default 'Oslo'")
    provision_again(tenant, admin)
    assert as_reader(tenant, "select tax_id from people") == "denied"
    assert as_reader(tenant, "select city from people") == "Oslo"


def test_a_dropped_column_can_be_forgotten(tenant, admin):
    admin.execute("alter table people drop ssn cascade")
    provision_again(tenant, admin, unhide=["people.ssn"])
    assert "public.people.ssn" not in tenant.snapshot().databases[0].hidden


def test_with_no_stored_list_the_readers_grants_are_the_list(tenant, admin):
    provision_again(tenant, admin, hide=["keys.secret"])
    before = denied(tenant)
    forget_the_list(tenant)
    provision_again(tenant, admin, hide=["people.email"])
    assert set(denied(tenant)) == {*before, "email", "shout"}
    provision_again(tenant, admin, unhide=["people.ssn"])
    assert denied(tenant) == ["email", "shout", "keys"]


def test_a_readable_copy_is_reported(deployment, tenant, admin):
    admin.execute(f"grant select (last4) on people to {as_reader(tenant, 'select current_user')}")
    assert "reads people.last4, made from" in deployment.cli("db", "check", tenant.name).stdout


@pytest.mark.parametrize("has_list", [True, False])
def test_another_role_must_withhold_the_same(deployment, tenant, admin, has_list):
    if not has_list:
        forget_the_list(tenant)
    command = ("db", "set", tenant.name, "main", "--url", admin.new_role("grant select on people to {role}").url)
    assert "can read a hidden column" in deployment.cli(*command, check=False).stderr
    deployment.cli(*command, "--unhide", "people.ssn")
    assert as_reader(tenant, "select ssn from people") == "078-05-1120"


def test_another_tenants_list_is_its_own(deployment, tenant, admin):
    other = deployment.tenant()
    other.add_database(Database("main", admin.url), provision=True)
    assert (denied(other), other.snapshot().databases[0].hidden) == ([], ())
    assert "ssn" in denied(tenant)


@pytest.mark.parametrize("chosen_by", ["--schema", "?schema="])
def test_a_name_is_looked_up_as_the_reader_would(deployment, admin, chosen_by):
    admin.execute("create schema acme; create table acme.people as select 1 as id, 'x' as ssn")
    tenant, is_confined = deployment.tenant(), chosen_by == "--schema"
    database = (
        Database("main", admin.url, schemas=("acme",)) if is_confined else Database("main", f"{admin.url}?schema=acme")
    )
    tenant.add_database(database, provision=True, hide=["people.ssn"])
    assert as_reader(tenant, "select ssn from acme.people") == "denied"


@pytest.mark.parametrize("is_restored", [False, True])
def test_with_no_stored_list_what_is_wholly_hidden_stays_so(deployment, admin, is_restored):
    admin.execute("create materialized view total as select 1 as sum")
    tenant = deployment.tenant()
    provision(tenant, admin, hide=["total.sum"])
    forget_the_list(tenant)
    admin.execute("create table later as select 2 as n")
    if is_restored:
        admin.execute(f"create table copy (); grant select on copy to {as_reader(tenant, 'select current_user')}")
    provision_again(tenant, admin)
    assert (as_reader(tenant, "table total"), as_reader(tenant, "table later")) == (
        "denied",
        "denied" if is_restored else 2,
    )
