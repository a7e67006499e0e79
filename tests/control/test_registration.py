import re
from dataclasses import replace

import pytest

from app.core.dsn import parse_dsn
from app.core.errors import Failure
from app.core.model import Database
from tests.support.postgres import PASSWORD, Cluster
from tests.support.tools import free_port


@pytest.fixture(scope="module")
def database(cluster):
    return cluster.database("create table note as select 1 as id")


@pytest.fixture
def tenant(deployment):
    return deployment.tenant()


def assert_refused(tenant, url, words, write_url=None, **options):
    with pytest.raises(Failure, match=re.escape(words)) as refusal:
        tenant.add_database(Database("main", url, write_url), **options)
    assert PASSWORD not in str(refusal.value)
    assert tenant.snapshot().databases == ()


@pytest.mark.parametrize(
    ("attributes", "power"),
    [
        ("superuser", "superuser"),
        ("createrole", "CREATEROLE"),
        ("replication", "REPLICATION"),
        ("in role pg_read_server_files", "pg_read_server_files"),
        ("in role pg_signal_backend", "pg_signal_backend"),
        ("noinherit in role postgres", "superuser"),
    ],
)
def test_an_overprivileged_role_is_refused(tenant, database, attributes, power):
    assert_refused(tenant, database.new_role(attributes=attributes).url, f"({power})")


def test_the_control_database_is_refused(deployment, tenant):
    assert_refused(tenant, deployment.database.new_role().url, "control database")
    assert_refused(tenant, deployment.database.url, "control database", provision=True)


def test_a_connection_that_fails_is_explained(tenant, database):
    reader = database.new_role()
    assert_refused(tenant, reader.url.replace(PASSWORD, f"{PASSWORD}x"), "password authentication failed")
    assert_refused(tenant, replace(reader, name="absent").url, '"absent" does not exist')
    assert_refused(tenant, replace(reader, port=free_port()).url, "nothing is listening")
    assert_refused(tenant, f"{reader.url}?sslmode=require", "SSL")


def test_two_tenants_never_share_a_login(deployment, tenant, database):
    reader, first = database.new_role(), deployment.tenant()
    first.add_database(Database("main", reader.url))
    assert_refused(tenant, reader.url.replace("127.0.0.1", "localhost"), f"Tenant {first.name} already uses")
    assert_refused(tenant, database.new_role().url, "already uses", write_url=reader.url)


def test_reads_and_writes_need_separate_roles(tenant, database):
    url = database.new_role().url
    assert_refused(tenant, url, "same role", write_url=url)


def test_pg_read_all_data_is_accepted_but_cannot_read_private_catalogs(tenant, database):
    tenant.add_database(Database("main", database.new_role(attributes="in role pg_read_all_data").url))
    caller = tenant.caller()
    assert caller.rows("table note") == [[1]]
    for catalog in ("pg_authid", "pg_shadow", "pg_statistic"):
        assert caller.fail("query", statement=f"table {catalog}")["error"] in {"read_only", "forbidden"}


def test_neither_tokens_nor_connection_strings_are_stored_readably(deployment):
    tenant = deployment.tenant("")
    token, reader = tenant.caller().token, parse_dsn(tenant.snapshot().databases[0].url)
    stored = deployment.database.value(
        "select concat(k, d) from token k join tenant_database d using (tenant_id) where tenant_id = $1", tenant.id
    )
    for secret in (token, reader.password, reader.dbname):
        assert secret not in stored
        assert secret.encode().hex() not in stored


def test_a_copy_of_a_server_is_another_server_and_a_standby_is_not(deployment, tenant):
    with Cluster() as original:
        reader = original.database("create table t ()").new_role("grant select on t to {role}")
        deployment.tenant().add_database(Database("main", reader.url))
        with original.copy(standby=True) as standby:
            assert_refused(tenant, reader.on(standby).url, "already uses")
        with original.copy() as restored:
            [report] = tenant.add_database(Database("main", reader.on(restored).url))
            assert report.warnings == []
            assert_refused(deployment.tenant(), reader.on(restored).url, f"Tenant {tenant.name} already uses")
            deployment.cli("db", "identity-sql", tenant.name)
