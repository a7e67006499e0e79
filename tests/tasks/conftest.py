import pytest


@pytest.fixture
def tenant(deployment):
    tenant = deployment.tenant()
    tenant.set(tasks=True)
    return tenant


@pytest.fixture
def agent(tenant):
    return tenant.caller("agent", is_agent=True)


@pytest.fixture
def person(tenant):
    return tenant.caller("person@example.com")
