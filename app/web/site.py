"""What every page and OAuth endpoint works with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from ipaddress import IPv6Address, IPv6Network

from starlette.requests import Request

from app.aio.fair_semaphore import FairSemaphore
from app.core.errors import Unauthenticated
from app.core.settings import Settings
from app.identity.authenticator import Authenticator
from app.identity.issuer import Issuer
from app.store.control import POOL_SIZE, Control
from app.store.throttled_store import ThrottledStore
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
    control_semaphore: FairSemaphore = field(default_factory=lambda: FairSemaphore(total=POOL_SIZE // 2, each=2))
    provider_semaphore: FairSemaphore = field(default_factory=lambda: FairSemaphore(total=16, each=4))
    document_semaphore: FairSemaphore = field(default_factory=lambda: FairSemaphore(total=3, each=1))

    def network(self, request: Request) -> str:
        """Who counts as one party. Whoever has an IPv6 address has the whole /64."""
        address = self.address(request)
        if ":" not in address:
            return address
        parsed = IPv6Address(address)
        return str(parsed.ipv4_mapped or IPv6Network((int(parsed), 64), strict=False))


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    control = ThrottledStore(site.control, site.control_semaphore, site.network(request))
    return replace(site, control=control, sessions=site.sessions.through(control))
