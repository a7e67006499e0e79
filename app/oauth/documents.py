"""Fetching a client-ID metadata document. Its address is a stranger's, so it must not lead inside our network."""

import asyncio
import re
import socket
import ssl
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx2

from app.core.codec import Json
from app.identity.fetching import FETCH_SECONDS, FetchFailed, fetch_json

MAX_BYTES = 32_000
_DOCUMENT_URL = re.compile(r"https://[^/?#@\\\s]+/[!\"$-\[\]-~]{1,1000}")
_GLOBAL_UNICAST = ip_network("2000::/3")

Address = IPv4Address | IPv6Address


def is_public(address: Address) -> bool:
    # Outside 2000::/3, and in 6to4 and Teredo, an IPv6 address can stand for any IPv4 one.
    if isinstance(address, IPv6Address) and (address not in _GLOBAL_UNICAST or address.sixtofour or address.teredo):
        return False
    return address.is_global and not address.is_multicast


async def fetch_document(
    url: str, *, may_connect: Callable[[Address], bool] = is_public, verify: ssl.SSLContext | bool = True
) -> Json:
    if not _DOCUMENT_URL.fullmatch(url) or {".", ".."} & set(url.split("/")):
        raise FetchFailed("it is not a plain https:// address with a path")
    try:
        target = httpx2.URL(url)
        host = target.raw_host.decode()
        if not 0 < (target.port or 443) < 2**16:
            raise FetchFailed("its port does not exist")
        async with asyncio.timeout(FETCH_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, httpx2.InvalidURL, ValueError):
        raise FetchFailed("its host name was not found") from None
    addresses = sorted((ip_address(entry[4][0]) for entry in found), key=lambda address: address.version)
    if not all(map(may_connect, addresses)):
        raise FetchFailed("it is not on a public address")
    # Connect to the address that was checked: a second look-up could give another.
    async with httpx2.AsyncClient(verify=verify, trust_env=False, follow_redirects=False) as client:
        return await fetch_json(
            client,
            "GET",
            str(target.copy_with(host=str(addresses[0]))),
            max_bytes=MAX_BYTES,
            headers={"host": target.netloc.decode()},
            extensions={"sni_hostname": host},
        )
