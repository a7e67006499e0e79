from app.cli.shell import say
from app.core.settings import Settings
from app.server.storage import open_control, with_storage
from app.store import migrate as migrations


async def migrate() -> None:
    """Bring the control database up to date. `serve` and the management commands do this too."""
    with with_storage(Settings.load()) as settings:
        async with open_control(settings, timeout=None) as control:
            applied = await migrations.migrate(control)
    say(f"Applied {', '.join(applied)}." if applied else "The control database is up to date.")
