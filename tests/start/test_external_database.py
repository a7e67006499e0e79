import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.core.model import Database
from app.store import databases
from tests.support.tools import free_port, run


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"GATEPOST_SECRET_KEY": ""}, "GATEPOST_SECRET_KEY is required"),
        ({"GATEPOST_SECRET_KEY": "hunter2"}, "GATEPOST_SECRET_KEY is not valid"),
        ({"GATEPOST_DATABASE_URL": "mysql://app:hunter2@localhost/app"}, "GATEPOST_DATABASE_URL is not valid"),
        ({"GATEPOST_DATABASE_URL": "postgres://app:hunter2@127.0.0.1:{port}/app"}, "nothing is listening"),
    ],
)
def test_a_wrong_setting_is_named_and_not_quoted(deployment, variables, words):
    variables = {name: value.format(port=free_port()) for name, value in variables.items()}
    done = deployment.cli("migrate", check=False, **variables)
    assert done.returncode == 1
    assert words in done.stderr
    assert "hunter2" not in done.stderr


def test_a_key_that_cannot_open_the_secrets_is_refused(deployment):
    deployment.tenant("")
    assert "cannot open" in deployment.cli("tenant", "list", check=False, GATEPOST_SECRET_KEY="x" * 32).stderr


def test_a_silent_tenant_database_delays_neither_the_start_nor_another_tenant(own_deployment):
    stuck, healthy = own_deployment.tenant(), own_deployment.tenant("")
    with ThreadPoolExecutor() as threads, socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://reader@127.0.0.1:{silent.getsockname()[1]}/app"
        run(databases.save(own_deployment.control, stuck.id, Database("main", url), ["silent"]))
        own_deployment.serve()
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()

        waiting = threads.submit(stuck.caller().fail, "query", statement="select 1")
        silent.settimeout(30)
        with silent.accept()[0]:
            assert healthy.caller().rows("select 1") == [[1]]
            assert not waiting.done()
    assert waiting.result()["error"] == "database_unavailable"
