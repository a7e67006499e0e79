from cyclopts import App

from app.cli.shell import connected, say
from app.control import secrets

commands = App(name="keys", help="Rotate keys.")


@commands.command
async def rotate() -> None:
    """Encrypt every stored secret with the first key in GATEPOST_SECRET_KEY."""
    async with connected() as control:
        count = await secrets.reseal(control)
    say(f"Re-encrypted {count} secrets. Only the first key in GATEPOST_SECRET_KEY is needed now.")
