"""Where a request says it is going and coming from."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from mcp_types import INVALID_REQUEST

from app.core.errors import ProtocolError
from app.core.settings import LOOPBACK_HOSTS, Settings


@lru_cache(maxsize=256)
def host_name(authority: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{authority}").hostname
    return None


class Origins:
    def __init__(self, settings: Settings) -> None:
        self._public_url = settings.public_url
        public_host = urlsplit(settings.public_url or "").hostname
        self._hosts = {*LOOPBACK_HOSTS, *map(host_name, settings.allowed_hosts), public_host} - {None}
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
