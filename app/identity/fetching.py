"""Reading a small JSON document from a server that may be slow or hostile."""

import asyncio
from typing import Any

import httpx2

from app.core.codec import Json, loads

FETCH_SECONDS = 5


class FetchFailed(Exception):
    """The message is a clause, and holds nothing that was sent or received."""


async def fetch_json(client: httpx2.AsyncClient, method: str, url: str, *, max_bytes: int, **options: Any) -> Json:
    headers = {"accept": "application/json", "accept-encoding": "identity", **options.pop("headers", {})}
    body = bytearray()
    try:
        async with asyncio.timeout(FETCH_SECONDS), client.stream(method, url, headers=headers, **options) as response:
            if response.status_code != 200:
                raise FetchFailed(f"it answered with HTTP {response.status_code}")
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > max_bytes:
                    raise FetchFailed(f"it is larger than {max_bytes:,} bytes")
        document = loads(bytes(body))
    except (TimeoutError, httpx2.TimeoutException):
        raise FetchFailed(f"it did not answer within {FETCH_SECONDS} s") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise FetchFailed(f"it could not be reached ({type(error).__name__})") from None
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise FetchFailed("it is not a JSON object")
    return document
