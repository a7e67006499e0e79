"""What an OAuth client is told about this resource (RFC 9728)."""

from app.core.codec import Json
from app.core.model import Scope
from app.core.settings import Settings

RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"


def advertised_scopes(settings: Settings) -> list[str]:
    own = [scope.value for scope in Scope if scope is not Scope.ADMIN]
    return own if settings.oauth else settings.jwt_scopes or own


def resource_metadata(settings: Settings, base_url: str) -> Json:
    # Clients use the first. The built-in server comes first because it can register them.
    servers = [base_url if settings.oauth else None, settings.jwt_issuer]
    return {
        "resource": f"{base_url}/mcp",
        "resource_name": "Gatepost",
        "authorization_servers": list(filter(None, servers)),
        "scopes_supported": advertised_scopes(settings),
        "bearer_methods_supported": ["header"],
    }
