import json
import sys
from pathlib import Path

from cyclopts import App

from app.cli.secrets import MayBeDash
from app.cli.shell import AsJson, managing
from app.core.codec import Json, dumps
from app.core.errors import Code, Failure, invalid
from app.core.text import counted
from app.crypto import signing
from app.features.tasks import receipts
from app.manage import keys as signing_keys

commands = App(name="receipt", help="Verify tasks' signed receipts.")


@commands.command
async def verify(jws: MayBeDash, /, *, keys: Path | None = None) -> None:
    """Check a receipt's signature and print what it says. `-` reads it from stdin.

    Args:
        keys: A saved copy of /.well-known/jwks.json. With it, no gateway or database is needed.
    """
    if keys:
        key_set = _saved(keys)
    else:
        async with managing() as manager:
            key_set = await signing_keys.published(manager)
    try:
        claims = signing.verify((sys.stdin.read() if jws == "-" else jws).strip(), key_set, "receipt")
    except signing.NotGenuine as error:
        raise Failure(Code.FORBIDDEN, f"The receipt is not valid: {error}.", "Do not trust it.") from None
    print(json.dumps(claims, indent=2))


@commands.command
async def chain(tenant: str, /, *, keys: Path | None = None) -> None:
    """Look for an altered or missing receipt, task text or artifact.

    Args:
        keys: A saved copy of /.well-known/jwks.json, in place of the keys in the database.
    """
    async with managing() as manager:
        key_set = _saved(keys) if keys else await signing_keys.published(manager)
        length, head, problems = await receipts.check_chain(
            manager.control, await manager.tenant_id("operator", tenant), key_set
        )
    if problems:
        raise Failure(Code.FORBIDDEN, "The chain is broken.", "".join(f"\n{problem}" for problem in problems))
    ending = f", the last with SHA-256 {head}." if head else "."
    print(f"The chain is whole: {counted(length, 'receipt')}{ending}")


@commands.command(name="list")
async def list_(tenant: str, /, *, as_json: AsJson = False) -> None:
    """Print a tenant's receipts in order, one a line."""
    async with managing() as manager:
        async for row in receipts.in_order(manager.control, await manager.tenant_id("operator", tenant)):
            print(
                dumps({"sequence": row["sequence"], "task_id": row["id"], "receipt": row["jws"]})
                if as_json
                else row["jws"]
            )


def _saved(path: Path) -> Json:
    try:
        return {"keys": [dict(key) for key in json.loads(path.read_bytes())["keys"]]}
    except (OSError, ValueError, KeyError, TypeError):
        raise invalid(f"{path} is not a readable key set.", f"Save the gateway's {signing.JWKS_PATH} there.") from None
