import pytest

from tests.protocol.server import COMMAND
from tests.support.deployment import Deployment
from tests.support.nginx import nginx


@pytest.fixture(scope="package")
def pair(cluster, tmp_path_factory):
    """Two gateways that offer the fixtures."""
    with Deployment(cluster, tmp_path_factory.mktemp("pair")) as deployment:
        token = deployment.tenant().token("conformance")
        for _ in range(2):
            deployment.serve(command=COMMAND, DEFAULT_TOKEN=token)
        yield deployment


@pytest.fixture(scope="package")
def proxy(pair):
    with nginx(*pair.gateways[:2]) as proxy:
        yield proxy
