"""What every page and OAuth endpoint works with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import Request

from app.control.database import Control
from app.core.errors import Unauthenticated
from app.core.settings import Settings
from app.identity.authenticator import Authenticator
from app.identity.issuer import Issuer
from app.web.sessions import Sessions


@dataclass(frozen=True)
class Site:
    settings: Settings
    control: Control
    authenticator: Authenticator
    sessions: Sessions
    jwt_issuer: Issuer | None
    oidc_issuer: Issuer | None
    base_url: Callable[[Request], str]
    address: Callable[[Request], str]
    record_refusal: Callable[[Request, Unauthenticated], Awaitable[object]]


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site
