"""Where an authorization code may be sent."""

import re
from urllib.parse import urlsplit

from app.core.settings import LOOPBACK_HOSTS, is_secure

# No spaces, backslashes or fragment, on which browsers and urlsplit disagree.
_PLAIN_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:[!$-\[\]-~]{1,2000}")
_UNSAFE_SCHEMES = frozenset({"javascript", "data", "vbscript", "file", "blob", "about", "ftp", "ws", "wss"})


def is_acceptable(uri: object) -> bool:
    """HTTPS, HTTP on loopback, or a native app's own scheme."""
    if not isinstance(uri, str) or not _PLAIN_URI.fullmatch(uri):
        return False
    try:
        parts = urlsplit(uri)
        _ = parts.port
    except ValueError:
        return False
    if "@" in parts.netloc or parts.scheme in _UNSAFE_SCHEMES:
        return False
    return is_secure(uri) or parts.scheme not in {"http", "https"}


def matches(registered: str, asked: str) -> bool:
    """Exactly, except that an app on loopback may pick any port (RFC 8252)."""
    if registered == asked:
        return True
    if not is_acceptable(asked):
        return False
    known, given = urlsplit(registered), urlsplit(asked)
    is_loopback = known.scheme == "http" and known.hostname in LOOPBACK_HOSTS and known.hostname == given.hostname
    return is_loopback and known._replace(netloc="") == given._replace(netloc="")


def destination(uri: str) -> str:
    """For the consent page."""
    parts = urlsplit(uri)
    if parts.scheme not in {"http", "https"}:
        return f"{parts.scheme}://{parts.netloc} (an app on this device)"
    return f"{parts.netloc} (a program on this device)" if parts.hostname in LOOPBACK_HOSTS else parts.netloc
