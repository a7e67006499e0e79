import json

import pytest

from tests.support.client import http, message
from tests.support.deployment import clean_environment, gatepost


def test_an_entry_with_its_token_works_without_shell_variables(deployment, gateway):
    token = deployment.tenant().caller().token
    done = deployment.cli("connect", "--token", "-", stdin=f"{token}\n", GATEPOST_PUBLIC_URL=gateway.url)
    entry = json.loads(done.stdout)["mcpServers"]["gatepost"]
    assert http.post(entry["url"], headers=entry["headers"], json=message("ping")).status_code == 200


@pytest.mark.parametrize(
    ("client", "dot_env"),
    [
        ("vscode", "\ufeffGATEPOST_PUBLIC_URL=https://mcp.example\r\n"),
        ("claude", "# Production\nexport GATEPOST_PUBLIC_URL = 'https://mcp.example/mcp/'  # public\nOTHER=1"),
    ],
    ids=["Notepad", "shell"],
)
def test_it_reads_dot_env_and_starts_no_database(tmp_path, client, dot_env):
    (tmp_path / ".env").write_bytes(dot_env.encode())
    environment = clean_environment(GATEPOST_DATA_DIR=tmp_path / "data")
    printed = gatepost("connect", client, environment=environment, folder=tmp_path).stdout
    assert "https://mcp.example/mcp" in printed
    assert "MCP_TOKEN" in printed
    assert not (tmp_path / "data").exists()
