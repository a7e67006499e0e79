"""The official conformance suite, and the Inspector's CLI, which is the TypeScript client."""

import json
import os
import re
import subprocess

import pytest

from tests.support.tools import require, tool_path


def node(program, *arguments, folder, proxy):
    variables = {"PATH": tool_path(), "HOME": str(folder), "NODE_EXTRA_CA_CERTS": proxy.certificate, "NO_COLOR": "1"}
    command = [require(program), *arguments]
    done = subprocess.run(command, env=os.environ | variables, cwd=folder, text=True, capture_output=True, timeout=110)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("route", ["one process", "two behind nginx"])
@pytest.mark.parametrize(("revision", "required"), [("2025-11-25", 30), ("2026-07-28", 37)])
def test_every_required_scenario_passes(pair, proxy, tmp_path, route, revision, required):
    url = pair.gateways[0].mcp_url if route == "one process" else proxy.mcp_url
    report = node("conformance", "server", "--url", url, "--requirements", revision, folder=tmp_path, proxy=proxy)
    summary, _, unscored = report.partition("=== SUMMARY ===")[2].partition("Not scored")
    passed = set(re.findall(r"✓ ([\w-]+): [1-9]\d* passed, 0 failed", summary))
    assert len(passed - set(re.findall(r"[✓✗] ([\w-]+)", unscored))) == required, summary


@pytest.mark.parametrize("protocol_era", ["legacy", "modern"])
def test_the_inspector_lists_and_queries(pair, proxy, tmp_path, protocol_era):
    tenant = pair.tenant("create table orders as select 7 as id")
    options = ["--header", f"Authorization: Bearer {tenant.caller().token}", "--protocol-era", protocol_era]
    call = ["--method", "tools/call", "--tool-name", "query", "--tool-arg", "statement=table orders"]
    printed = node(
        "mcp-inspector",
        *("--cli", proxy.mcp_url, *options, "--stored-auth-only", "--format", "json", *call),
        folder=tmp_path,
        proxy=proxy,
    )
    assert json.loads(json.loads(printed)["result"]["content"][0]["text"])["rows"] == [[7]]
    methods = {method for (method,) in tenant.audit("method")}
    assert "tools/list" in methods
    assert ("initialize" in methods) == (protocol_era == "legacy")
