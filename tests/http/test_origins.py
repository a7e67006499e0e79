import pytest

from tests.support.client import http, message


def answer_to(caller, **headers):
    return caller.post(message("ping"), headers)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9", "[::1]:8000"])
def test_loopback_hosts_are_allowed(caller, host):
    assert answer_to(caller, host=host, origin="http://localhost:6274").status_code == 200


@pytest.mark.parametrize("host", ["other.example", "localhost.other.example", "[::1"])
def test_a_refused_host_names_the_setting(caller, host):
    response = answer_to(caller, host=host)
    assert response.status_code == 421
    assert "GATEPOST_PUBLIC_URL" in response.json()["error"]["message"]


@pytest.mark.parametrize("origin", ["https://other.example", "http://localhost.other.example", "null"])
def test_a_foreign_origin_is_refused(caller, origin):
    assert answer_to(caller, origin=origin).status_code == 403


def test_health_checks_may_use_any_host(gateway):
    assert http.get(f"{gateway.url}/healthz", headers={"host": "pod.example"}).status_code == 200


def test_the_settings_add_hosts_and_one_origin(own_deployment):
    own_deployment.serve(GATEPOST_PUBLIC_URL="https://MCP.example:443/mcp", GATEPOST_ALLOWED_HOSTS="a.test, b.test")
    caller = own_deployment.tenant().caller()
    assert answer_to(caller, host="mcp.example", origin="https://mcp.example").status_code == 200
    assert answer_to(caller, host="b.test:8000").status_code == 200
    assert answer_to(caller, host="c.test").status_code == 421
    assert answer_to(caller, host="mcp.example", origin="http://mcp.example").status_code == 403
    assert answer_to(caller, host="mcp.example", origin="http://localhost").status_code == 403
