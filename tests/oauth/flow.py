"""An OAuth client, step by step."""

import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

from app.web.oidc import pkce_challenge
from tests.support.client import Caller, http
from tests.support.web import Visitor

CALLBACK = "http://127.0.0.1:9/callback"


def register(gateway, address=None, **metadata):
    """Each from an address of its own, unless one is given, since registration is limited for each."""
    headers = {"x-forwarded-for": address or f"10.{secrets.randbelow(256)}.{secrets.randbelow(256)}.1"}
    return http.post(f"{gateway.url}/oauth/register", json={"redirect_uris": [CALLBACK]} | metadata, headers=headers)


class Flow:
    def __init__(self, oauth, tenant, token, **metadata):
        self.gateway, self.replica = oauth.gateways
        self.tenant = tenant
        self.client = register(self.gateway, **metadata).json()
        self.visitor = Visitor(self.gateway, token)
        self.verifier = secrets.token_urlsafe(32)

    def path(self, **changes):
        asked = {
            "response_type": "code",
            "client_id": self.client["client_id"],
            "redirect_uri": CALLBACK,
            "code_challenge": pkce_challenge(self.verifier),
            "code_challenge_method": "S256",
            "state": "s&1",
            "resource": self.gateway.mcp_url,
        }
        return f"/oauth/authorize?{urlencode(asked | changes)}"

    def consent(self, answer="allow", ticked=("db:read", "db:write", "packs", "admin"), **changes):
        response = self.visitor.post(self.path(**changes), answer=answer, scope=ticked, tenant=self.tenant.name)
        assert response.status_code == 303, response.text
        return dict(parse_qsl(urlsplit(response.headers["location"]).query))

    def token(self, **form):
        """Always from the other replica."""
        return http.post(f"{self.replica.url}/oauth/token", data={"client_id": self.client["client_id"]} | form).json()

    def redeem(self, code, **changes):
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": self.verifier}
        return self.token(**form | {"redirect_uri": CALLBACK} | changes)

    def refresh(self, issued, **changes):
        return self.token(grant_type="refresh_token", refresh_token=issued["refresh_token"], **changes)

    def complete(self):
        return self.redeem(self.consent()["code"])

    def caller(self, issued):
        return Caller(self.gateway.mcp_url, issued["access_token"])
