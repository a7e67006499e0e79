from tests.support.streams import Peer, tool_result


def test_a_session_fits_only_its_tenant_and_actor(deployment, tenant):
    peer = Peer(tenant.caller("ann"))

    def status_for(caller):
        return caller.post(peer.call("whoami"), peer.headers).status_code

    assert status_for(tenant.caller("ann")) == 200
    assert status_for(tenant.caller("bob")) == 404
    assert status_for(deployment.tenant().caller("ann")) == 404


def test_a_session_id_is_not_a_credential(caller):
    peer = Peer(caller)
    assert caller.post(peer.call("whoami"), peer.headers | {"authorization": ""}).status_code == 401


def test_an_altered_session_id_is_not_found(caller):
    peer = Peer(caller)
    genuine = peer.headers["mcp-session-id"]
    for altered in (f"x{genuine}", genuine[:-1], genuine.partition(".")[0], ".", "é".encode()):
        response = caller.post(peer.call("whoami"), {"mcp-session-id": altered})
        assert response.status_code == 404
        assert "Send initialize" in response.json()["error"]["message"]


def test_a_session_survives_a_crash(own_deployment):
    gateway = own_deployment.serve()
    peer = Peer(own_deployment.tenant().caller("ann"))
    gateway.kill()
    gateway.start()
    assert tool_result(peer.post(peer.call("whoami")).json())["actor"] == "ann"
