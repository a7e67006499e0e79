import httpx2
import pytest

from app.manage import operators
from tests.support.tools import run


def api_of(gateway, token):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    limits = httpx2.Limits(max_keepalive_connections=0)
    return httpx2.Client(
        base_url=f"{gateway.url}/api/v1", headers=headers, trust_env=False, verify=False, limits=limits
    )


@pytest.fixture
def api(gateway):
    return lambda token: api_of(gateway, token)


@pytest.fixture
def operator_token(deployment):
    return run(operators.create_token(deployment.manager, "ci", "1h")).secret


@pytest.fixture
def operator(api, operator_token):
    return api(operator_token)
