import json

import jwt
import pytest

from app.crypto import signing
from app.features.tasks import receipts
from app.store import signing_keys
from tests.support.client import http
from tests.support.tools import eventually, run
from tests.tasks.steps import claim, create, finish


def key_set(gateway):
    return http.get(f"{gateway.url}/.well-known/jwks.json").json()


def test_a_receipt_verifies_offline_and_after_rotation(deployment, gateway, tenant, agent, replica, tmp_path):
    held = claim(agent, create(agent, "Title", description="Text"))
    digest = agent.call("add_artifact", **held, name="pr", url="https://example.com/pull/7")["sha256"]
    receipt = agent.call("complete_task", **held, summary="Shipped")["receipt"]
    assert agent.via(replica).call("complete_task", **held, summary="Again")["receipt"] == receipt

    key_id = jwt.get_unverified_header(receipt)["kid"]
    run(signing_keys.rotate(deployment.control))
    eventually(lambda: jwt.get_unverified_header(finish(agent, create(agent)))["kid"] != key_id)
    claims = jwt.decode(receipt, jwt.PyJWKSet.from_dict(key_set(gateway))[key_id], ["EdDSA"])
    assert (claims["tenant"], claims["actor"], claims["summary"]) == (tenant.name, "agent", "Shipped")
    assert claims["artifacts"] == [{"name": "pr", "sha256": digest}]

    (tmp_path / "keys").write_text(json.dumps(key_set(gateway)), "utf-8-sig")
    offline = {"GATEPOST_DATABASE_URL": "postgresql://nobody@127.0.0.1:1/none"}
    assert (
        json.loads(deployment.cli("receipt", "verify", receipt, "--keys", tmp_path / "keys", **offline).stdout)
        == claims
    )
    assert "not valid" in deployment.cli("receipt", "verify", receipt[:-8] + "A" * 8, check=False).stderr
    assert "The chain is whole" in deployment.cli("receipt", "chain", tenant.name).stdout
    with pytest.raises(signing.NotGenuine):
        signing.verify(receipt, key_set(gateway), "assertion")


@pytest.mark.parametrize(
    ("tampering", "found"),
    [
        ("delete from receipt where tenant_id = $1 and sequence = 2", "Receipt 2 is missing"),
        ("delete from task where tenant_id = $1 and title = '3'", "end is missing"),
        ("update receipt set jws = replace(jws, '.eyJ2', '.eyJ3') where tenant_id = $1 and sequence = 1", "signature"),
        ("update task set description = 'other' where tenant_id = $1 and title = '2'", "text was altered"),
        ("update task_artifact set content = 'other' where tenant_id = $1", "artifact was altered"),
        ("update task_artifact set name = 'other' where tenant_id = $1", "artifact was altered"),
    ],
)
def test_the_chain_check_finds_tampering(deployment, gateway, tenant, agent, tampering, found):
    for title in "123":
        held = claim(agent, create(agent, title))
        agent.call("add_artifact", **held, name="a", content="text")
        agent.call("complete_task", **held, summary="Done")
    assert run(receipts.check_chain(deployment.control, tenant.id, key_set(gateway))).problems == []
    deployment.database.fetch(tampering, tenant.id)
    assert found in run(receipts.check_chain(deployment.control, tenant.id, key_set(gateway))).problems[0]
