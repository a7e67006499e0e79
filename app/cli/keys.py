from cyclopts import App

from app.cli.shell import managing, say
from app.core.text import counted
from app.manage import keys

commands = App(name="keys", help="Rotate keys.")


@commands.command
async def rotate() -> None:
    """Encrypt every stored secret with the first key in GATEPOST_SECRET_KEY, and replace the signing keys."""
    async with managing() as manager:
        count = await keys.rotate(manager)
    done = counted(count, "secret")
    say(f"Re-encrypted {done} and replaced the signing keys. Old secret keys can go in ten minutes.")
