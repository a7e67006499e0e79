"""Operators' own credentials: tokens for the API, and sessions in the console."""

from app.core.codec import Json
from app.core.durations import parse_duration
from app.core.errors import Code, Failure, Owner, Unauthenticated, missing
from app.core.names import check_name
from app.manage.operation import Manager, difference
from app.manage.principal import OPERATOR, Principal
from app.store import operator_links, operator_tokens
from app.store.control import Control
from app.store.operator_tokens import TOKEN
from app.store.tokens import Issued


def is_token(text: str) -> bool:
    return bool(TOKEN.fullmatch(text))


async def authenticate(control: Control, token: str, address: str) -> Principal:
    row = await operator_tokens.use(control, token)
    if row is None:
        raise Unauthenticated("unknown", "This gateway does not know the operator token. Make a new one.")
    credential = f"{row['name']}:{row['id']}"
    if row["status"] != "active":
        owner = Owner(actor=OPERATOR, credential=credential)
        raise Unauthenticated(row["status"], f"The operator token is {row['status']}. Make a new one.", owner=owner)
    return Principal(credential, address=address, token_id=row["id"])


async def create_token(manager: Manager, name: str, expires: str) -> Issued:
    """One that is made with another never outlives it, and is revoked with it."""
    name, life = check_name("token", name), parse_duration(expires)
    async with manager.as_operator() as transaction:
        issued = await operator_tokens.create(transaction, name, life, manager.principal.token_id)
        after = {"name": name, "seconds": int(issued.life.total_seconds())}
        await manager.record(transaction, "create operator token", {"id": issued.id} | difference(None, after))
    return issued


async def tokens(manager: Manager) -> list[Json]:
    manager.principal.require("operator", None)
    return await operator_tokens.listing(manager.control)


async def revoke_token(manager: Manager, given: str) -> list[str]:
    """By its id, its name or itself. Returns the ids of those that it stopped."""
    async with manager.as_operator() as transaction:
        if (ids := await operator_tokens.revoke(transaction, given)) is None:
            raise Failure(Code.NOT_FOUND, "There is no such token.", "Check its id.").about("missing operator token")
        for each in ids:
            details = {"id": each} | difference({"revoked": False}, {"revoked": True})
            await manager.record(transaction, "revoke operator token", details)
    return ids


async def console_link(manager: Manager, base_url: str) -> str:
    async with manager.as_operator() as transaction:
        await manager.record(transaction, "create console link", {})
        return await operator_links.create(transaction, base_url)


async def sessions(manager: Manager) -> list[Json]:
    manager.principal.require("operator", None)
    return await operator_links.sessions(manager.control)


async def end_sessions(manager: Manager, session_id: str | None) -> int:
    """One of them or, with None, all of them and every unused link. Returns how many."""
    async with manager.as_operator() as transaction:
        if ended := await operator_links.end(transaction, session_id):
            await manager.record(transaction, "end operator sessions", difference({"ids": ended}, None))
        elif session_id:
            raise missing("operator session", session_id)
    return len(ended)


def in_console(cookie: str, address: str) -> Principal:
    return Principal(f"console-link:{operator_links.session_id(cookie)}", address=address)
