from app.core.settings import LocalSettings
from app.server.local import serve_stdio


async def stdio(*, pack: list[str] | None = None) -> None:
    """Serve the database in DATABASE_URL over stdio, with no control database.

    Args:
        pack: A pack file to serve too. Can be repeated.
    """
    await serve_stdio(LocalSettings.load(), pack or ())
