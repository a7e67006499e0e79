"""Public sample databases, which are kept beside the checkout and not in it."""

import subprocess

import pytest

from app.core.model import Database
from app.server.private_postgres import find_binaries
from tests.support.deployment import clean_environment
from tests.support.tools import ROOT

SAMPLES = ROOT.parent / "shared/data"


def psql(login, *arguments):
    command = [find_binaries() / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", login.url, *arguments]
    done = subprocess.run(command, env=clean_environment(PGTZ="UTC"), capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def sample_tenant(deployment, name, **limits):
    if not (SAMPLES / name).is_dir():
        pytest.skip(f"the {name} sample database is not beside this checkout")
    tenant = deployment.tenant(**limits)
    tenant.database = deployment.cluster.database()
    psql(tenant.database, "-f", SAMPLES / name / "load.sql", "-c", "analyze")
    tenant.add_database(Database("main", tenant.database.url), provision=True)
    return tenant
