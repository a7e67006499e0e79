import pytest

from tests.support.tools import ROOT


@pytest.fixture(scope="session")
def awkward(deployment):
    """A tenant that tests share and leave unchanged, whose database has unusual output settings."""
    tenant = deployment.tenant((ROOT / "tests/cases/fixture.sql").read_text(encoding="utf-8"))
    for setting in (
        "DateStyle = 'German'",
        "TimeZone = 'UTC'",
        "IntervalStyle = 'iso_8601'",
        "bytea_output = 'escape'",
        "extra_float_digits = -5",
        "client_encoding = 'LATIN1'",
    ):
        tenant.database.execute(f"alter database {tenant.database.name} set {setting}")
    return tenant


@pytest.fixture(scope="session")
def caller(awkward):
    return awkward.caller()
