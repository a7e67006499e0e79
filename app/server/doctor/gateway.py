"""Calls a running gateway as a client would, and explains whatever stands in the way."""

import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2
import orjson

from app.core.codec import Json
from app.core.errors import Failure, invalid
from app.core.model import Scope
from app.server.doctor.findings import Finding

_SECONDS = 15
_GATEWAY = "gateway"
_CHECK_ADDRESS = "Check the address: it ends in /mcp."
_FIXES = {
    401: "`gatepost token create TENANT ACTOR` makes a token, and `gatepost token list` shows their states.",
    421: "Restart the gateway after the change.",
    429: "Wait a minute, and try again.",
    503: "Run `gatepost doctor` where the gateway runs.",
}


async def check_gateway(url: str, token: str | None) -> AsyncIterator[Finding]:
    try:
        endpoint = _endpoint(url)
        if token and not re.fullmatch(r"[!-~]+", token):
            raise invalid("The token holds a space or a character outside ASCII.", "Pass only the token itself.")
        headers = {"authorization": f"Bearer {token}"} if token else {}
        async with httpx2.AsyncClient(headers=headers, timeout=_SECONDS) as client:
            me = await _call(client, endpoint, "whoami")
            if me is None:
                yield Finding("warning", _GATEWAY, f"{endpoint} answers, but no token was tried.", "Pass `--token -`.")
                return
            yield Finding("ok", _GATEWAY, f"{endpoint} knows the token as {me['actor']} of {me['tenant']}.")
            for name in me["databases"] if Scope.DB_READ in me["scopes"] else ():
                try:
                    await _call(client, endpoint, "query", statement="select 1", database=name)
                    yield Finding("ok", _GATEWAY, f"A query on {name} works.")
                except Failure as failure:
                    yield Finding("problem", _GATEWAY, f"A query on {name} fails. {failure.message}", failure.hint)
    except Failure as failure:
        yield Finding.of(_GATEWAY, failure)


def _endpoint(text: str) -> httpx2.URL:
    unusable = invalid("That is not a gateway's address.", "Write it as https://HOST/mcp, with no password or query.")
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        raise unusable from None
    if url.scheme not in {"http", "https"} or not url.host or url.userinfo or url.query or (url.port or 0) > 65_535:
        raise unusable
    return url.copy_with(path="/mcp") if url.path == "/" else url


async def _call(client: httpx2.AsyncClient, url: httpx2.URL, tool: str, **arguments: Any) -> Json | None:
    """The tool's result, or None if the gateway asks for the token that the client does not have."""
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    try:
        response = await client.post(url, json=message, headers={"accept": "application/json"})
    except httpx2.RequestError as error:
        raise _unreachable(url, error) from None
    try:
        reply = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        reply = None
    match reply:
        case {"result": {"isError": True, "content": [{"text": str(text)}]}} if "x-request-id" in response.headers:
            failure = orjson.loads(text)
            raise invalid(failure["message"], failure["hint"])
        case {"result": {"content": [{"text": str(text)}]}} if "x-request-id" in response.headers:
            return dict(orjson.loads(text))
        case {"error": {"data": {"reason": "missing"}}}:
            if "authorization" not in client.headers:
                return None
            raise invalid("The token did not reach the gateway.", "Make the proxy pass the Authorization header on.")
        case {"jsonrpc": "2.0", "error": {"message": str(text)}}:
            raise invalid(text, _FIXES.get(response.status_code, _CHECK_ADDRESS))
    raise _not_the_gateway(url, response)


def _unreachable(url: httpx2.URL, error: httpx2.RequestError) -> Failure:
    if isinstance(error, httpx2.TimeoutException):
        return invalid(f"{url} did not answer in {_SECONDS} s.", "Check firewalls, and the gateway's log.")
    fix = "Check the host and port, and that `gatepost serve` listens there (see its --host)."
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        fix = "Give the proxy a full certificate chain for this name, or set SSL_CERT_FILE to your own authority's."
    elif "SSL" in str(error):
        fix = "The gateway itself speaks plain HTTP. Use http://, or the address of the proxy that terminates TLS."
    return invalid(f"Cannot reach {url}: {str(error).rstrip('.') or 'the connection was closed'}.", fix)


def _not_the_gateway(url: httpx2.URL, response: httpx2.Response) -> Failure:
    if response.has_redirect_location:
        message = f"{url} redirects to {response.headers['location'][:200]}."
        return invalid(message, "Give clients the final address: many drop the token on a redirect.")
    message = f"{url} answers {response.status_code}, and not as a Gatepost endpoint."
    if response.is_server_error:
        return invalid(message, "A proxy may have no gateway to pass it to. Check /readyz on each one.")
    return invalid(message, _CHECK_ADDRESS)
