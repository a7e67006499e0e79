from app.cli.shell import connected
from app.core.clients import DEFAULT_URL
from app.core.settings import Settings
from app.store import operator_links


async def console_link(*, url: str | None = None) -> None:
    """Print a link that signs an operator in to the console. It works once, within 15 minutes.

    Args:
        url: The gateway's address. Default: GATEPOST_PUBLIC_URL, or this machine.
    """
    base_url = (url or Settings.load().public_url or DEFAULT_URL).rstrip("/").removesuffix("/mcp")
    async with connected() as control:
        print(await operator_links.create(control, base_url))
