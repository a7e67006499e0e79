from cyclopts import App

from app.cli.shell import connected, say
from app.control import secrets, signing_keys

commands = App(name="keys", help="Rotate keys.")


@commands.command
async def rotate() -> None:
    """Encrypt every stored secret with the first key in GATEPOST_SECRET_KEY, and replace the signing keys."""
    async with connected() as control:
        count = await secrets.reseal(control)
        await signing_keys.rotate(control)
    say(f"Re-encrypted {count} secrets and replaced the signing keys. Old secret keys can go in ten minutes.")
