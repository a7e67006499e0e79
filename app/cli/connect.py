import re

from app.cli.secrets import MayBeDash, given_or_read
from app.core.clients import ClientName, configuration
from app.core.errors import invalid
from app.core.settings import Settings


def connect(client: ClientName = "cursor", /, *, token: MayBeDash | None = None, url: str | None = None) -> None:
    """Print a client's configuration.

    Args:
        client: The client to configure.
        token: Put this token in the entry, for an editor that lacks your shell's variables. `-` reads it from stdin.
        url: The gateway's /mcp address. Default: from GATEPOST_PUBLIC_URL, or this machine.
    """
    if token is not None and not re.fullmatch(r"[\w.-]+", token := given_or_read(token, "Token")):
        raise invalid("That is not a token.", "Pass the output of `gatepost token create`.")
    print(configuration(client, url or f"{Settings.load().public_url or 'http://127.0.0.1:8000'}/mcp", token))
