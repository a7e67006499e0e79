"""Whatever a user can set, run, call or be told is somewhere in docs/."""

import re

from prometheus_client.metrics import MetricWrapperBase

from app.cli.main import gatepost
from app.core.errors import Code
from app.core.settings import LocalSettings, Settings
from app.cursor.places import OwnMachine
from app.cursor.runner import Runner
from app.cursor.settings import CursorSettings
from app.cursor.tools import make_server
from app.server import telemetry
from tests.support.tools import ROOT
from tests.support.writable import writable_tenant

PAGES = sorted((ROOT / "docs").glob("*.md"))


def missing(names, pages=PAGES):
    """The names that never start a code span, or a line of a code block."""
    assert names
    text = "\n".join(page.read_text() for page in pages)
    return [name for name in names if not re.search(rf"(`|^ *){re.escape(name)}(?![\w-])", text, re.MULTILINE)]


def commands(app, prefix):
    names = [name for name in app if not name.startswith("-")]
    return [command for name in names for command in commands(app[name], f"{prefix} {name}")] or [prefix]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_setting():
    names = [f"GATEPOST_{name}" for name in Settings.model_fields] + list(LocalSettings.model_fields)
    assert missing([name.upper() for name in names], [ROOT / "docs/settings.md"]) == []


def test_every_setting_that_is_read_by_name():
    sources = "".join(path.read_text() for path in (ROOT / "app").rglob("*.py"))
    names = set(re.findall(r'"((?:CURSOR|MCP)_[A-Z_]+)"', sources))
    assert {"CURSOR_STATE_DIR", "MCP_LEASE"} <= names
    assert missing(names, [ROOT / "docs/settings.md"]) == []


def test_every_command():
    assert missing(commands(gatepost, "gatepost")) == []


def test_every_built_in_tool(deployment):
    tenant = writable_tenant(deployment, "")
    tenant.set(tasks=True)
    assert missing(tenant.caller(role="admin").tools()) == []


async def test_every_cursor_tool(tmp_path):
    server = make_server(Runner(CursorSettings.load(), OwnMachine(tmp_path)), lambda _: "")
    assert missing([tool.name for tool in await server.list_tools()], [ROOT / "docs/cursor.md"]) == []


def test_every_error_code():
    assert missing(list(Code)) == []


def test_every_metric():
    metrics = [value for value in vars(telemetry).values() if isinstance(value, MetricWrapperBase)]
    families = [family for metric in metrics for family in metric.describe()]
    assert missing([family.name + ("_total" if family.type == "counter" else "") for family in families]) == []


def test_every_link_between_files_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *PAGES]:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
