import asyncio
import os
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata

from app.store import members, tokens
from tests.oauth.flow import register
from tests.support.client import Caller, http, message
from tests.support.tools import TOOLS, eventually, free_port, require, run, tool_path
from tests.support.web import Visitor, chromium

PERSON = "person@example.com"


@pytest.fixture
def sso(own_deployment):
    node, port, provider_port = require("node"), free_port(), free_port()
    library, script = TOOLS / "node_modules/oidc-provider/lib/index.js", Path(__file__).with_name("provider.mjs")
    command = [node, script, library, str(provider_port), f"http://127.0.0.1:{port}/signin/callback"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as provider:
        try:
            assert "ready\n" in iter(provider.stdout.readline, "")
            own_deployment.serve(
                port=port,
                GATEPOST_OAUTH="on",
                GATEPOST_OIDC_ISSUER=f"http://127.0.0.1:{provider_port}",
                GATEPOST_OIDC_CLIENT_ID="gatepost",
                GATEPOST_OIDC_CLIENT_SECRET="test secret",
            )
            yield own_deployment
        finally:
            provider.terminate()


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def test_from_a_bare_url_to_a_query_and_out_again(sso):
    gateway, storage = sso.gateways[0], Storage()
    other, chosen = (sso.tenant(f"create table t as select '{name}' as name") for name in ("other", "chosen"))
    for tenant in (other, chosen):
        run(members.add(sso.control, tenant.id, PERSON))

    async with chromium() as page:

        async def sign_in(url):
            await page.goto(url)
            await page.get_by_text("Continue with your company account").click()
            await page.fill("[name=login]", PERSON)
            await page.get_by_role("button").click()
            await page.get_by_text(chosen.name).click()
            await page.get_by_role("button", name="Allow").click()
            await page.wait_for_url("**/healthz?*")

        async def code():
            return AuthorizationCodeResult(**dict(parse_qsl(urlsplit(page.url).query)))

        metadata = OAuthClientMetadata(client_name="Test", redirect_uris=[f"http://localhost:{gateway.port}/healthz"])
        auth = OAuthClientProvider(gateway.mcp_url, metadata, storage, sign_in, code)
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as connection,
            Client(streamable_http_client(gateway.mcp_url, http_client=connection)) as client,
        ):
            assert '"chosen"' in (await client.call_tool("query", {"statement": "table t"})).content[0].text
            first = storage.tokens
            auth.context.token_expiry_time = 1
            assert not (await client.call_tool("whoami", {})).is_error
            assert storage.tokens.refresh_token != first.refresh_token

    [grant] = run(tokens.listing(sso.control, chosen.id))
    run(tokens.revoke(sso.control, grant["id"]))
    eventually(lambda: Caller(gateway.mcp_url, storage.tokens.access_token).post(message("ping")).status_code == 401, 2)

    for state in ("", "%00", "%ff.%ff", "a.b.c"):
        assert http.get(f"{gateway.url}/signin/callback?code=x&state={state}").status_code == 400
    stolen = urlsplit(Visitor(gateway).get("/signin/sso").headers["location"]).query
    assert "another browser" in http.get(f"{gateway.url}/signin/callback?code=x&{stolen}").text


async def test_the_conformance_suite_passes_both_scenarios(oauth, tmp_path):
    gateway, tenant, port = oauth.gateways[0], oauth.tenant(), free_port()
    client_id = register(gateway, redirect_uris=["http://127.0.0.1/callback"]).json()["client_id"]
    options = ["--url", gateway.url, "--client-id", client_id, "--port", str(port), "--resource", gateway.mcp_url]
    suite = await asyncio.create_subprocess_exec(
        require("conformance"),
        "authorization",
        *options,
        stdout=subprocess.PIPE,
        cwd=tmp_path,
        env=os.environ | {"PATH": tool_path()},
    )
    try:
        url = await anext(line async for line in suite.stdout if b"/oauth/authorize?" in line)
        path = url.decode().strip().removeprefix(gateway.url)
        consent = Visitor(gateway, tenant.caller().token).post(
            path, answer="allow", scope="db:read", tenant=tenant.name
        )
        http.get(consent.headers["location"])
        report = (await suite.communicate())[0].decode()
    finally:
        if suite.returncode is None:
            suite.kill()
    assert suite.returncode == 0, report
    assert "3 passed, 0 failed" in report
