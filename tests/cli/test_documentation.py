import json
import re
import subprocess
import sys

from app.core.audit import AuditRecord
from tests.support.deployment import clean_environment
from tests.support.tools import ROOT, require

CLIENTS, TOOLS = ((ROOT / f"docs/{page}.md").read_text(encoding="utf-8") for page in ("clients", "tools"))


def test_every_audit_field_is_documented():
    fields = re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| (.*?) \|", TOOLS.partition("## Audit record")[2])))
    assert set(AuditRecord._fields) - set(fields) == {"tenant_id"}


def test_the_documented_values_are_what_a_query_returns(deployment):
    table = TOOLS.partition("| SQL | JSON |")[2].partition("\n\n")[0]
    expressions, values = zip(*re.findall(r"`(.*?)` \| `(.*?)`", table), strict=True)
    assert deployment.tenant("").caller().rows(f"select {', '.join(expressions)}") == [list(map(json.loads, values))]


def test_the_client_examples_work(deployment):
    require("curl")
    caller = deployment.tenant("").caller()
    examples = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", CLIENTS.replace("http://127.0.0.1:8000/mcp", caller.url)))
    for program, example in (("sh", examples["sh"]), (sys.executable, examples["python"])):
        environment = clean_environment(MCP_TOKEN=caller.token)
        assert "[[1]]" in subprocess.check_output([program, "-c", example], env=environment, text=True)
