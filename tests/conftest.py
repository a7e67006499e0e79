import pytest
from hypothesis import HealthCheck, settings

from tests.support.client import ERAS
from tests.support.deployment import Deployment
from tests.support.postgres import Cluster

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=ERAS)
def era(request):
    return request.param


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def deployment(cluster, tmp_path_factory):
    """Shared by most tests, which keep apart by each making their own tenants. Never stop its gateways."""
    with Deployment(cluster, tmp_path_factory.mktemp("deployment")) as deployment:
        # An odd time zone, so that any dependence on the gateway's own shows.
        deployment.serve(TZ="Asia/Kathmandu")
        yield deployment


@pytest.fixture(scope="session")
def gateway(deployment):
    return deployment.gateways[0]


@pytest.fixture(scope="session")
def replica(deployment):
    """A second process of the shared deployment."""
    return deployment.serve()


@pytest.fixture
def own_deployment(cluster, tmp_path):
    """With no gateway yet, for a test that stops processes or needs other settings."""
    with Deployment(cluster, tmp_path) as deployment:
        yield deployment
