"""OAuth's own error format."""

from app.core.errors import Code, Failure

_CODES = {"temporarily_unavailable": Code.RATE_LIMITED}


class OAuthError(Failure):
    """A Failure too, so that a browser is shown it as a page."""

    def __init__(self, error: str, message: str, hint: str = "Connect again from your MCP client.") -> None:
        super().__init__(_CODES.get(error, Code.INVALID_ARGUMENTS), message, hint)
        self.error = error
