"""HTML responses. Everything is escaped, and nothing loads from elsewhere."""

import hashlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.types import Receive, Scope, Send

from app.aio.budget import offload

STATIC = Path(__file__).parent / "static"

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    # With no-referrer, a browser would send `Origin: null` with our own forms.
    "referrer-policy": "same-origin",
}
_STATIC_VERSION = hashlib.sha256(b"".join(each.read_bytes() for each in sorted(STATIC.iterdir()))).hexdigest()[:8]


class _Page(HTMLResponse):
    """Filled in off the event loop as it is sent, since a tenant's data decides how long that takes."""

    def __init__(self, template: Template, values: Mapping[str, object], status: int, headers: dict[str, str]) -> None:
        super().__init__("", status, _HEADERS | headers)
        self._fill = partial(template.render, values)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.body = self.render(await offload(self._fill))
        self.headers["content-length"] = str(len(self.body))
        await super().__call__(scope, receive, send)


class Pages:
    def __init__(self, package: str) -> None:
        self.templates = Environment(
            loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self.templates.globals["static_version"] = _STATIC_VERSION

    def render(
        self, template: str, /, status: int = 200, *, leads_away: bool = False, **values: object
    ) -> HTMLResponse:
        """`leads_away` is for a form whose answer redirects to another site, which form-action would block."""
        policy = _POLICY if leads_away else f"{_POLICY}; form-action 'self'"
        return _Page(self.templates.get_template(template), values, status, {"content-security-policy": policy})


def redirect(url: str) -> RedirectResponse:
    return RedirectResponse(url, 303, _HEADERS)


pages = Pages(__package__)
