"""WWW-Authenticate headers. They mention OAuth only where it is on offer, or Cursor would ignore its token."""

from collections.abc import Iterable, Mapping

from app.core.errors import InsufficientScope, Unauthenticated
from app.core.settings import Settings
from app.identity.discovery import RESOURCE_METADATA_PATH, advertised_scopes
from app.transport.origins import Origins


class Challenges:
    def __init__(self, settings: Settings, origins: Origins) -> None:
        self._settings = settings
        self._origins = origins

    def sign_in(self, headers: Mapping[str, str], refused: Unauthenticated) -> str:
        error = {} if refused.reason == "missing" else {"error": "invalid_token", "error_description": refused.reason}
        return self._challenge(headers, error, advertised_scopes(self._settings))

    def step_up(self, headers: Mapping[str, str], refused: InsufficientScope) -> str:
        return self._challenge(headers, {"error": "insufficient_scope"}, refused.scopes)

    def _challenge(self, headers: Mapping[str, str], error: dict[str, str], scopes: Iterable[str]) -> str:
        fields = {"realm": "gatepost", **error}
        if self._settings.offers_oauth and not self._origins.is_token_only(headers):
            fields["resource_metadata"] = f"{self._origins.base_url(headers)}{RESOURCE_METADATA_PATH}/mcp"
            fields["scope"] = " ".join(scopes)
        return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items())
