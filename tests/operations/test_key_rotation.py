import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event


@contextmanager
def steady_queries(callers):
    """Fails the block if any query during it fails."""
    done = Event()

    def query_until_done():
        while not done.wait(0.02):
            assert [caller.rows("select 1") for caller in callers] == [[[1]]] * len(callers)

    with ThreadPoolExecutor() as background:
        queries = background.submit(query_until_done)
        try:
            yield
        finally:
            done.set()
        queries.result()


def test_the_documented_steps_replace_the_key_while_calls_go_on(own_deployment):
    deployment, old, new = own_deployment, own_deployment.secret_key, secrets.token_hex(32)
    # Halfway through a rolling restart, gateways have the keys in both orders.
    both_orders = [deployment.serve(GATEPOST_SECRET_KEY=keys) for keys in (f"{old},{new}", f"{new},{old}")]
    tenant = deployment.tenant("")
    caller = tenant.caller()

    with steady_queries([caller.via(gateway) for gateway in both_orders]):
        assert "Re-encrypted 3 " in deployment.cli("keys", "rotate", GATEPOST_SECRET_KEY=f"{new},{old}").stderr
        only_new = deployment.serve(GATEPOST_SECRET_KEY=new)
    assert caller.via(only_new).rows("select 1") == [[1]]
    assert {outcome for (outcome,) in tenant.audit("outcome")} == {"ok"}

    refused = deployment.cli("tenant", "list", check=False, GATEPOST_SECRET_KEY=old)
    assert refused.returncode == 1
    assert "GATEPOST_SECRET_KEY cannot open" in refused.stderr


def test_rotating_without_the_old_key_changes_nothing(own_deployment):
    own_deployment.tenant("")
    before = own_deployment.database.fetch("select url from tenant_database")
    refused = own_deployment.cli("keys", "rotate", check=False, GATEPOST_SECRET_KEY=secrets.token_hex(32))
    assert refused.returncode == 1
    assert "Add the key that they were stored with" in refused.stderr
    assert own_deployment.database.fetch("select url from tenant_database") == before


def test_rotation_waits_for_every_gateway_to_have_the_key(deployment, gateway):
    caller = deployment.tenant("").caller()
    done = deployment.cli("keys", "rotate", check=False, GATEPOST_SECRET_KEY=f"{'n' * 32},{deployment.secret_key}")
    assert (done.returncode, "lack the first key" in done.stderr) == (1, True)
    assert caller.rows("select 1") == [[1]]
