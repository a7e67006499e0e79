from app.cli.shell import managing
from app.core.clients import DEFAULT_URL
from app.core.settings import Settings
from app.manage import operators


async def console_link(*, url: str | None = None) -> None:
    """Print a link that signs an operator in to the console. It works once, within 15 minutes.

    Args:
        url: The gateway's address. Default: GATEPOST_PUBLIC_URL, or this machine.
    """
    base_url = (url or Settings.load().public_url or DEFAULT_URL).rstrip("/").removesuffix("/mcp")
    async with managing() as manager:
        print(await operators.console_link(manager, base_url))
