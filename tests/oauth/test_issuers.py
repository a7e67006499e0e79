import pytest

from app.core.settings import Settings
from app.identity.person import Person
from app.server.doctor.settings import check_issuers, check_settings
from bench.issuer import FakeIssuer
from tests.support.tools import free_port


async def findings(**fields):
    settings = Settings(jwt_audience=["api"], oidc_client_id="gatepost", **fields)
    return [(each.status, each.message) async for each in check_issuers(settings)]


async def test_the_doctor_checks_both_issuers(issuer):
    (jwt_status, jwt_text), (oidc_status, oidc_text) = await findings(jwt_issuer=issuer.url, oidc_issuer=issuer.url)
    assert (jwt_status, oidc_status) == ("ok", "problem")
    assert "audience api" in jwt_text
    assert "authorization_endpoint" in oidc_text


async def test_the_doctor_says_why_an_issuer_cannot_be_used(issuer):
    with FakeIssuer() as keyless:
        keyless.keys.clear()
        for url, cause in [
            (f"http://127.0.0.1:{free_port()}", "could not be reached"),
            (f"{issuer.url}realm", "names another issuer"),
            (keyless.url, "no asymmetric signing keys"),
        ]:
            [(status, text)] = await findings(jwt_issuer=url)
            assert (status, cause in text) == ("problem", True)


async def test_an_issuer_with_a_path_and_only_rfc_8414_metadata_is_found():
    with FakeIssuer() as fake:
        served, url = fake._document, f"{fake.url}realm"
        paths = {"/keys", "/.well-known/oauth-authorization-server/realm"}
        fake._document = lambda path: served(path) | {"issuer": url} if path in paths else None
        assert [status for status, _ in await findings(jwt_issuer=url)] == ["ok"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"public_url": "http://mcp.example"}, "OAuth needs HTTPS"),
        ({"public_url": "https://mcp.example", "token_only_hosts": ["mcp.example:443"]}, "public host is token-only"),
        ({"oidc_client_id": "a", "jwt_audience": ["a"]}, "ID tokens pass as access tokens"),
    ],
)
def test_the_doctor_notices_settings_that_do_not_fit_together(fields, expected):
    assert any(expected in each.message for each in check_settings(Settings(oauth=True, **fields)))


def test_entras_mark_of_verification_covers_only_the_email_claim():
    claims = {"iss": "i", "sub": "s", "tid": "t", "email": "a@example.com", "upn": "b@example.com", "xms_edov": True}
    assert Person.from_claims(claims, Settings()).email == "a@example.com"
    assert Person.from_claims(claims, Settings(jwt_email_claim="upn")).email is None
