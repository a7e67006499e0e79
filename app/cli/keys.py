from cyclopts import App

from app.cli.shell import connected, say
from app.core.errors import invalid
from app.core.text import counted
from app.store import feed, secrets, signing_keys

commands = App(name="keys", help="Rotate keys.")


@commands.command
async def rotate() -> None:
    """Encrypt every stored secret with the first key in GATEPOST_SECRET_KEY, and replace the signing keys."""
    async with connected() as control:
        if behind := await feed.processes_without_first_key(control):
            message = f"Nothing was changed: {behind} running gateway processes lack the first key."
            raise invalid(message, "Restart them with it in GATEPOST_SECRET_KEY, then run this again.")
        count = await secrets.reseal(control)
        await signing_keys.rotate(control)
    done = counted(count, "secret")
    say(f"Re-encrypted {done} and replaced the signing keys. Old secret keys can go in ten minutes.")
