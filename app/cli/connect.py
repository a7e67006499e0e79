import re
import sys
from typing import Literal

from app.cli.secrets import MayBeDash, given_or_read
from app.core.clients import DEFAULT_URL, ClientName, configuration, sign_in_configuration
from app.core.errors import invalid
from app.core.settings import Settings


def connect(
    client: ClientName = "cursor",
    /,
    *,
    token: MayBeDash | None = None,
    url: str | None = None,
    auth: Literal["oauth", "token"] | None = None,
) -> None:
    """Print a client's configuration.

    Args:
        client: The client to configure.
        token: Put this token in the entry, for an editor that lacks your shell's variables. `-` reads it from stdin.
        url: The gateway's /mcp address. Default: from GATEPOST_PUBLIC_URL, or this machine.
        auth: Sign in through the browser, or send a token. Default: oauth where GATEPOST_OAUTH is on.
    """
    if token is not None and not re.fullmatch(r"[\w.-]+", token := given_or_read(token, "Token")):
        raise invalid("That is not a token.", "Pass the output of `gatepost token create`.")
    if auth == "oauth" and (token or client == "curl"):
        raise invalid("--auth oauth signs in through a browser, so it goes with neither --token nor curl.", "Drop one.")
    settings = Settings.load()
    base_url = settings.public_url or DEFAULT_URL
    if not token and client != "curl" and (auth == "oauth" or (auth is None and settings.oauth)):
        print(sign_in_configuration(client, url or f"{base_url}/mcp"))
        return
    print(configuration(client, url or settings.token_url(base_url), token))
    if client == "cursor" and settings.offers_oauth and not settings.token_only_hosts:
        warning = "Cursor may ignore the header, because this address offers OAuth. Set GATEPOST_TOKEN_ONLY_HOSTS."
        print(warning, file=sys.stderr)
