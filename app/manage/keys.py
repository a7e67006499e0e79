"""The keys that encrypt secrets and sign receipts."""

from app.core.codec import Json
from app.core.errors import invalid
from app.manage.operation import Manager
from app.store import feed, secrets, signing_keys


async def published(manager: Manager) -> Json:
    """Anyone may have these."""
    return await signing_keys.published(manager.control)


async def ensure(manager: Manager) -> None:
    await signing_keys.ensure(manager.control)


async def rotate(manager: Manager) -> int:
    """Returns how many secrets it encrypted again."""
    manager.principal.require("operator", None)
    if behind := await feed.processes_without_first_key(manager.control):
        message = f"Nothing was changed: {behind} running gateway processes lack the first key."
        raise invalid(message, "Restart them with it in GATEPOST_SECRET_KEY, then run this again.")
    async with manager.as_operator() as transaction:
        count = await secrets.reseal(transaction)
        await signing_keys.rotate(transaction)
        await manager.record(transaction, "rotate keys", {"secrets": count})
    return count
