import pytest

from bench.issuer import FakeIssuer
from tests.support.deployment import Deployment


@pytest.fixture(scope="package")
def issuer():
    with FakeIssuer() as issuer:
        yield issuer


@pytest.fixture(scope="package")
def oauth(cluster, issuer, tmp_path_factory):
    """Two gateways with the authorization server on, which also accept the issuer's JWTs."""
    with Deployment(cluster, tmp_path_factory.mktemp("oauth")) as deployment:
        deployment.settings = issuer.settings | {
            "GATEPOST_OAUTH": "on",
            "GATEPOST_JWT_TENANT_CLAIM": "organization",
            "GATEPOST_TOKEN_ONLY_HOSTS": "tokens.example.com",
            "GATEPOST_TRUSTED_PROXIES": "127.0.0.1",
        }
        first = deployment.serve(**deployment.settings)
        deployment.serve(**deployment.settings, GATEPOST_PUBLIC_URL=first.url)
        yield deployment
