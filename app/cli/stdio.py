from app.core.settings import LocalSettings
from app.server.local import serve_stdio


async def stdio() -> None:
    """Serve the database in DATABASE_URL over stdio, with no control database."""
    await serve_stdio(LocalSettings.load())
