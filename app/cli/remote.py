"""Calling a gateway's API as an operator."""

import os
from typing import Any

import httpx2

from app.cli.secrets import given_or_read
from app.core.codec import Json
from app.core.errors import Code, Failure, invalid
from app.core.settings import is_secure
from app.manage import operators

_TIMEOUT = httpx2.Timeout(1800, connect=10)


class Gateway:
    def __init__(self, url: str) -> None:
        if not is_secure(url):
            raise invalid("--gateway must be https://, unless it is on loopback.", "Secrets are sent to it.")
        self._url = url.rstrip("/").removesuffix("/mcp").removesuffix("/api/v1")
        self._token = given_or_read(os.environ.get("GATEPOST_OPERATOR_TOKEN") or "-", "GATEPOST_OPERATOR_TOKEN").strip()
        if not operators.is_token(self._token):
            raise invalid("That is not an operator's token.", "Make one with `gatepost operator token create NAME`.")

    async def call(self, method: str, path: str, body: Json | None = None) -> Any:
        try:
            async with httpx2.AsyncClient(headers={"authorization": f"Bearer {self._token}"}, timeout=_TIMEOUT) as http:
                response = await http.request(method, f"{self._url}/api/v1{path}", json=body)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise _no_answer(f"{self._url} did not answer: {str(error) or type(error).__name__}.") from None
        try:
            answer = response.json()
            if response.is_success:
                return answer
            raise Failure(Code.INVALID_ARGUMENTS, answer.pop("message"), answer.pop("hint"), **answer)
        except (ValueError, KeyError, TypeError):
            raise _no_answer(
                f"{self._url} answered with HTTP {response.status_code}, and not as the API does."
            ) from None


def _no_answer(message: str) -> Failure:
    return Failure(Code.UPSTREAM_UNAVAILABLE, message, "Check the address. --dry-run shows what is still to do.")
