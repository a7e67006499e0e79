"""Where a request says it is going and coming from."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from mcp_types import INVALID_REQUEST

from app.core.errors import ProtocolError
from app.core.settings import LOOPBACK_HOSTS, Settings

_AUTHORITY = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?", re.ASCII)


@lru_cache(maxsize=256)
def host_name(authority: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{authority}").hostname if _AUTHORITY.fullmatch(authority) else None
    return None


class Origins:
    def __init__(self, settings: Settings) -> None:
        self._public_url = settings.public_url
        public_host = urlsplit(settings.public_url or "").hostname
        self._token_only = set(map(host_name, settings.token_only_hosts))
        named = {public_host, *map(host_name, settings.allowed_hosts), *self._token_only}
        self._hosts = (named | LOOPBACK_HOSTS) - {None}
        self._proxies = settings.trusted_proxies

    def check(self, headers: Mapping[str, str]) -> None:
        """Stops a web page from reaching the gateway, as it could by DNS rebinding."""
        host = host_name(headers.get("host", ""))
        if host not in self._hosts:
            raise ProtocolError(
                INVALID_REQUEST,
                f"The Host {headers.get('host', '')[:100]!r} is not allowed. Set GATEPOST_PUBLIC_URL to the address "
                "that clients use, or add the name to GATEPOST_ALLOWED_HOSTS.",
                status=421,
            )
        origin = headers.get("origin")
        if origin is None or origin.lower() == self._public_url:
            return
        if host not in LOOPBACK_HOSTS or host_name(origin.partition("://")[2]) not in LOOPBACK_HOSTS:
            raise ProtocolError(
                INVALID_REQUEST,
                f"The Origin {origin[:100]!r} is not allowed. Only pages served from GATEPOST_PUBLIC_URL are.",
                status=403,
            )

    def base_url(self, headers: Mapping[str, str]) -> str:
        """The gateway's address, for a request that has passed `check`."""
        return self._public_url or f"http://{headers['host']}"

    def is_token_only(self, headers: Mapping[str, str]) -> bool:
        return host_name(headers.get("host", "")) in self._token_only

    def client_address(self, peer: str, headers: Mapping[str, str]) -> str:
        """Walks X-Forwarded-For from the right, for as long as the hop that said so is a trusted proxy."""
        address = peer
        if self._proxies:
            with suppress(ValueError):
                for hop in reversed(headers.get("x-forwarded-for", "").split(",")):
                    if not any(ip_address(address) in network for network in self._proxies):
                        break
                    address = str(ip_address(hop.strip()))
        return address
