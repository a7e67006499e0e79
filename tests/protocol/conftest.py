import pytest

from app.store import tokens
from tests.protocol.server import COMMAND
from tests.support.deployment import Deployment
from tests.support.nginx import nginx
from tests.support.tools import run


@pytest.fixture(scope="package")
def pair(cluster, tmp_path_factory):
    """Two gateways that offer the fixtures."""
    with Deployment(cluster, tmp_path_factory.mktemp("pair")) as deployment:
        token = run(tokens.create(deployment.control, deployment.tenant().id, "conformance"))
        for _ in range(2):
            deployment.serve(command=COMMAND, DEFAULT_TOKEN=token)
        yield deployment


@pytest.fixture(scope="package")
def proxy(pair):
    with nginx(*pair.gateways[:2]) as proxy:
        yield proxy
