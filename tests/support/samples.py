"""Public sample databases, which are kept beside the checkout and not in it."""

import subprocess

import pytest

from app.core.model import Database
from tests.support.deployment import clean_environment
from tests.support.postgres import binaries
from tests.support.tools import ROOT

SAMPLES = ROOT.parent / "shared/data"
# The samples load as a superuser, and are provisioned by an admin who is none.
_TAKE_OVER = """
do $$ declare statement text; begin
    for statement in
        select format('alter database %I set timezone = %L', current_database(), 'Asia/Tokyo')
        union all
        select format('alter schema %I owner to {role}', nspname) from pg_namespace
        where nspname !~ '^(pg|information)_'
        union all
        select format('alter table %s owner to {role}', oid::regclass) from pg_class
        where oid >= 16384 and relkind in ('r', 'p', 'v', 'm')
    loop execute statement; end loop;
end $$
"""


def psql(login, *arguments):
    command = [binaries() / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", login.url, *arguments]
    done = subprocess.run(
        command, env=clean_environment(PGCLIENTENCODING="UTF8"), capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def sample_tenant(deployment, name, **limits):
    if not (SAMPLES / name).is_dir():
        pytest.skip(f"the {name} sample database is not beside this checkout")
    tenant = deployment.tenant(**limits)
    tenant.database = deployment.cluster.database()
    psql(tenant.database, "-f", SAMPLES / name / "load.sql", "-c", "analyze")
    admin = tenant.database.new_role(_TAKE_OVER, "createrole")
    tenant.add_database(Database("main", admin.url), provision=True)
    return tenant
