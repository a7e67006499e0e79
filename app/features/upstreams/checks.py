"""What can be found wrong with an upstream without calling it."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

import httpx2

from app.core.errors import invalid
from app.core.model import Upstream
from app.core.settings import is_secure

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)
_OWN_HEADERS = re.compile(r"mcp-.*|gatepost-.*|content-.*|accept(-encoding)?|transfer-encoding|connection")


def parse_headers(lines: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in filter(str.strip, lines):
        if not (match := _HEADER.fullmatch(line)):
            raise invalid("A header is not a name, a colon and ASCII text.", "Write it as 'Authorization: Bearer ...'.")
        if _OWN_HEADERS.fullmatch(name := match[1].lower()):
            raise invalid(f"The gateway sets the header {name} itself.", "Leave it out.")
        headers[name] = match[2]
    return headers


def check_prefix(name: str, others: Iterable[str]) -> None:
    """Or `db` could list `prod_query`, and get the calls that were meant for `db_prod`."""
    for other in others:
        if name.startswith(f"{other}_") or other.startswith(f"{name}_"):
            raise invalid(f"The tools of {name} could clash with those of {other}.", "Use a hyphen, or another name.")


def check_address(upstream: Upstream, *, allow_http: bool) -> None:
    try:
        url = httpx2.URL(upstream.url)
        # httpx2 would find a bad port or host label only when it connects.
        _ = urlsplit(upstream.url).port, url.raw_host.decode().encode("idna")
    except (httpx2.InvalidURL, ValueError):
        raise invalid("The URL is not valid.", "Give one such as https://tools.example.com/mcp.") from None
    if not is_secure(upstream.url, allow_http=allow_http):
        raise invalid(
            "An upstream's URL must be https://, unless it is on loopback.", "On a private network, allow HTTP."
        )
    if url.userinfo:
        raise invalid("The URL holds a user name or password.", "Give them in an Authorization header.")
    if not (0 < upstream.timeout <= 86_400 and 1000 <= upstream.max_bytes <= 64_000_000):
        raise invalid(
            "A limit is out of range.", "The timeout goes up to 86,400 s, and the size from 1,000 to 64,000,000."
        )
