import pytest


@pytest.fixture(scope="package")
def tenant(deployment):
    return deployment.tenant("create table note as select 1 as id, 'Zoë 東京' as body")


@pytest.fixture
def caller(tenant):
    return tenant.caller()
