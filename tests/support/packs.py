"""Giving a tenant a pack."""

from app.features.packs.file import PackFile
from app.manage import packs
from tests.support.tools import ROOT, eventually, run

ORDERS_SQL = (ROOT / "app/server/demo/orders.sql").read_text()


def add_pack(tenant, text_or_name):
    """YAML text, or the name of a shipped pack. Returns the notes."""
    is_text = "\n" in text_or_name
    file = PackFile("pack.yaml", text_or_name.encode()) if is_text else PackFile.open(text_or_name)
    return run(packs.put(tenant.deployment.manager, [tenant.name], file))


def wait_for_tool(caller, name):
    eventually(lambda: name in caller.tools(), 2)
