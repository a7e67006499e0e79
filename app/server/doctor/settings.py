"""Checks of the settings, and of the issuers that they name."""

import difflib
import os
from collections.abc import AsyncIterator, Iterator
from urllib.parse import urlsplit

from dotenv import dotenv_values

from app.core.clients import DEFAULT_URL
from app.core.errors import Failure
from app.core.settings import LOOPBACK_HOSTS, Settings, is_secure
from app.identity.fetching import FetchFailed
from app.identity.issuer import Issuer
from app.server.doctor.findings import Finding
from app.server.telemetry import require_exporter
from app.transport.origins import host_name
from app.web.oidc import CALLBACK_PATH

_SETTINGS = "settings"
_SIGN_IN_ENDPOINTS = ("authorization_endpoint", "token_endpoint")


def check_settings(settings: Settings) -> Iterator[Finding]:
    yield Finding("ok", _SETTINGS, f"They load. Clients use {settings.public_url or 'a loopback address'}.")
    known = [*(name.upper() for name in Settings.model_fields), "OPERATOR_TOKEN"]
    for name in sorted({name.upper() for name in (*os.environ, *dotenv_values(".env", encoding="utf-8-sig"))}):
        if name.startswith("GATEPOST_") and (field := name.removeprefix("GATEPOST_")) not in known:
            close = difflib.get_close_matches(field, known, n=1)
            fix = f"Did you mean GATEPOST_{close[0]}?" if close else "See docs/settings.md."
            yield Finding("warning", _SETTINGS, f"{name} is not a setting, so it has no effect.", fix)
    public = urlsplit(settings.public_url or "")
    if public.scheme == "http" and public.hostname not in LOOPBACK_HOSTS:
        message = "GATEPOST_PUBLIC_URL is plain HTTP, so tokens and rows cross the network in the clear."
        yield Finding("warning", _SETTINGS, message, "Put a proxy that terminates TLS in front, and use https://.")
    if public.scheme == "https" and not settings.trusted_proxies:
        message = "No proxy is trusted, so the audit log will give the proxy's address for every client."
        yield Finding("warning", _SETTINGS, message, "Set GATEPOST_TRUSTED_PROXIES to the proxy's address or network.")
    yield from _check_oauth(settings)
    if len(settings.secret_key) > 1:
        message = "GATEPOST_SECRET_KEY holds several keys, so a rotation is unfinished."
        yield Finding("warning", _SETTINGS, message, "Follow the key rotation steps in docs/operations.md.")
    if settings.otel_endpoint:
        try:
            require_exporter()
        except Failure as failure:
            yield Finding.of(_SETTINGS, failure)


def _check_oauth(settings: Settings) -> Iterator[Finding]:
    public_url = settings.public_url
    if public_url and settings.offers_oauth and not is_secure(public_url):
        yield Finding("problem", _SETTINGS, "OAuth needs HTTPS.", "Make GATEPOST_PUBLIC_URL an https:// address.")
    if public_url and urlsplit(public_url).hostname in map(host_name, settings.token_only_hosts):
        message = "The public host is token-only, so nobody can sign in or open the console."
        yield Finding("problem", _SETTINGS, message, "Give GATEPOST_TOKEN_ONLY_HOSTS a second name for the gateway.")
    if settings.oidc_client_id in settings.jwt_audience:
        message = "GATEPOST_JWT_AUDIENCE includes the OIDC client's id, so its ID tokens pass as access tokens."
        yield Finding("warning", _SETTINGS, message, "Give the gateway's API an audience of its own.")


async def check_issuers(settings: Settings) -> AsyncIterator[Finding]:
    callback = f"{settings.public_url or DEFAULT_URL}{CALLBACK_PATH}"
    for name, url, endpoints, reminder in (
        ("JWT", settings.jwt_issuer, (), f"Tokens need the audience {' or '.join(settings.jwt_audience)}."),
        ("OIDC", settings.oidc_issuer, _SIGN_IN_ENDPOINTS, f"Its client must allow the redirect {callback}."),
    ):
        if not url:
            continue
        subject, issuer = f"{name} issuer", Issuer(url, (), settings)
        try:
            metadata, keys = await issuer.fetch()
            for endpoint in endpoints:
                issuer.endpoint(metadata, endpoint)
        except FetchFailed as failed:
            fix = f"Set GATEPOST_{name}_ISSUER to the `iss` of its tokens, and check that this machine can reach it."
            yield Finding("problem", subject, f"{url} cannot be used: {failed}.", fix)
        else:
            yield Finding("ok", subject, f"{url} answers. Signing keys: {len(keys)}. {reminder}")
