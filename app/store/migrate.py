"""Numbered SQL files, applied once each, in one transaction under a lock."""

import hashlib
from pathlib import Path

import asyncpg

from app.core.errors import Code, Failure
from app.store.control import Control

_HERE = Path(__file__).parent
# A wheel carries the folder inside this package; a checkout has it at the top.
MIGRATIONS = _HERE / "migrations" if (_HERE / "migrations").is_dir() else _HERE.parents[1] / "migrations"


async def migrate(control: Control, folder: Path = MIGRATIONS) -> list[str]:
    """Returns the names of the migrations that this call applied."""
    scripts = _scripts(folder)
    try:
        return await _apply(control, scripts) if await _pending(control, scripts) else []
    except asyncpg.InsufficientPrivilegeError as error:
        raise _failed(
            f"The control database's role cannot migrate it: {error.args[0]}.",
            "Make that role the database's owner, with ALTER DATABASE ... OWNER TO.",
        ) from None
    except asyncpg.DuplicateTableError as error:
        raise _failed(
            f"The control database holds another application's tables: {error.args[0]}.",
            "Point GATEPOST_DATABASE_URL at an empty database.",
        ) from None


async def pending(control: Control) -> list[str]:
    """The names of those not yet applied. Fails if one that was applied has changed since."""
    return await _pending(control, _scripts(MIGRATIONS))


def _scripts(folder: Path) -> dict[str, str]:
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.sql"))}


async def _apply(control: Control, scripts: dict[str, str]) -> list[str]:
    async with control.transaction() as transaction:
        await transaction.script("select pg_advisory_xact_lock(hashtextextended('gatepost migrations', 0))")
        if await transaction.value("show server_encoding") != "UTF8":
            raise _failed(
                "The control database's encoding is not UTF8.",
                "Make it with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0.",
            )
        await transaction.script(
            """create table if not exists gatepost_migration (
                name text primary key, checksum text not null, applied_at timestamptz not null default now())"""
        )
        names = await _pending(transaction, scripts)
        for name in names:
            await transaction.script(scripts[name])
            await transaction.fetch("insert into gatepost_migration values ($1, $2)", name, _checksum(scripts[name]))
    return names


async def _pending(control: Control, scripts: dict[str, str]) -> list[str]:
    if not await control.value("select to_regclass('gatepost_migration') is not null"):
        return list(scripts)
    applied = {row[0]: row[1] for row in await control.fetch("select name, checksum from gatepost_migration")}
    for name in applied.keys() & scripts.keys():
        if applied[name] != _checksum(scripts[name]):
            raise _failed(
                f"Migration {name} differs from the one that was applied to the control database.",
                "Reinstall Gatepost from an unmodified release.",
            )
    return [name for name in scripts if name not in applied]


def _checksum(script: str) -> str:
    return hashlib.sha256(script.encode()).hexdigest()


def _failed(message: str, hint: str) -> Failure:
    return Failure(Code.DATABASE_UNAVAILABLE, message, hint)
