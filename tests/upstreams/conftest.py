import pytest

from tests.upstreams.mock import Mock


@pytest.fixture
def tenant(deployment):
    """Its upstreams are removed afterwards, or the gateway would go on checking their ports."""
    tenant = deployment.tenant()
    yield tenant
    deployment.database.fetch("delete from upstream where tenant_id = $1", tenant.id)


@pytest.fixture
def caller(tenant):
    return tenant.caller("w", "writer")


@pytest.fixture
def mock(era):
    with Mock(era) as mock:
        yield mock


@pytest.fixture
def legacy():
    with Mock("legacy") as mock:
        yield mock
