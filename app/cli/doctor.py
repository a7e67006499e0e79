import os
import sys
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import asdict

from app.cli.secrets import MayBeDash, given_or_read
from app.cli.shell import AsJson, cell, say
from app.core.codec import dumps
from app.core.errors import Failure, invalid
from app.core.settings import Settings
from app.server.doctor.findings import Finding
from app.server.doctor.gateway import check_gateway
from app.server.doctor.settings import check_issuers, check_settings
from app.server.doctor.storage import check_storage


async def doctor(*, url: str | None = None, token: MayBeDash | None = None, as_json: AsJson = False) -> None:
    """Check the settings, the issuers, the control database and every tenant's databases, and say what to fix.

    Args:
        url: Also call the gateway at this address, as a client would.
        token: The token to call it with. `-` reads it from stdin. Default: MCP_TOKEN.
    """
    if token is not None and not url:
        raise invalid("--token needs --url.", "Add the gateway's address, such as --url http://127.0.0.1:8000/mcp.")
    token = os.environ.get("MCP_TOKEN", "") if token is None else given_or_read(token, "Token")
    statuses: Counter[str] = Counter()
    async for finding in _findings(url, token.strip()):
        statuses[finding.status] += 1
        print(dumps(asdict(finding)) if as_json else _text(finding), flush=True)
    say(f"Problems: {statuses['problem']}. Warnings: {statuses['warning']}.")
    if statuses["problem"]:
        sys.exit(1)


async def _findings(url: str | None, token: str) -> AsyncIterator[Finding]:
    try:
        settings = Settings.load()
    except Failure as failure:
        yield Finding.of("settings", failure)
    else:
        for finding in check_settings(settings):
            yield finding
        async for finding in check_issuers(settings):
            yield finding
        async for finding in check_storage(settings):
            yield finding
    if url:
        async for finding in check_gateway(url, token):
            yield finding


def _text(finding: Finding) -> str:
    line = f"{finding.status:<8} {finding.subject}: {cell(finding.message)}"
    return f"{line}\n{'':<8} Fix: {cell(finding.fix)}" if finding.fix else line
