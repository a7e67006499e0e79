"""Connects the pages and OAuth endpoints to the parts that the MCP endpoint uses."""

from starlette.requests import Request

from app.core.call import new_request_id
from app.core.errors import Unauthenticated
from app.core.settings import Settings
from app.identity.issuer import Issuer
from app.store.control import Control
from app.transport.endpoint import Endpoint
from app.web.sessions import Sessions
from app.web.site import Site


def make_site(settings: Settings, control: Control, endpoint: Endpoint, jwt_issuer: Issuer | None) -> Site:
    def address(request: Request) -> str:
        return endpoint.origins.client_address(request.client.host if request.client else "", request.headers)

    async def record_refusal(request: Request, refused: Unauthenticated) -> None:
        await endpoint.refusals.refuse(refused, address(request), request.headers, new_request_id())

    oidc_audience = [settings.oidc_client_id or ""]
    return Site(
        settings=settings,
        control=control,
        authenticator=endpoint.authenticator,
        sessions=Sessions(control, endpoint.authenticator, is_https=(settings.public_url or "").startswith("https:")),
        jwt_issuer=jwt_issuer,
        oidc_issuer=Issuer(settings.oidc_issuer, oidc_audience, settings) if settings.oidc_issuer else None,
        base_url=lambda request: endpoint.origins.base_url(request.headers),
        address=address,
        record_refusal=record_refusal,
    )
