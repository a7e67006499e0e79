"""A tenant's packs."""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import lru_cache, partial
from uuid import UUID

import orjson

from app.core.codec import Json
from app.core.errors import Code, Failure, invalid, missing
from app.core.names import fold
from app.features.packs.definition import Pack
from app.features.packs.document import as_yaml
from app.features.packs.file import SHIPPED, SHIPPED_NAMES, PackFile
from app.features.packs.validation import validate_pack
from app.manage.operation import Manager, Operation, row_named
from app.manage.specs import PackSpec
from app.store import packs, tenants
from app.store.control import Control


async def listing(manager: Manager, tenant: str | None) -> list[Json]:
    return await packs.listing(manager.control, await manager.tenant_or_all("operator", tenant))


async def text(manager: Manager, tenant: str, name: str) -> str:
    """As YAML that can be added again."""
    if not (stored := await packs.definition(manager.control, await manager.tenant_id("operator", tenant), name)):
        raise missing("pack", name)
    return as_yaml(orjson.loads(stored))


async def read(spec: PackSpec) -> PackFile:
    """It never opens a path, since a spec may come over the network."""
    if spec.text:
        content = spec.text.encode()
    elif spec.file in SHIPPED_NAMES:
        content = (SHIPPED / f"{spec.file}.yaml").read_bytes()
    else:
        hint = f"Give the pack's text, or one of: {', '.join(SHIPPED_NAMES)}."
        raise invalid(f"No pack called {spec.file!r:.100} comes with Gatepost.", hint)
    return await asyncio.to_thread(PackFile, spec.file or "pack", content, spec.database)


@lru_cache(maxsize=32)
def is_stored_as(file: PackFile, stored: str) -> bool:
    """Optional tools that were left out make no difference."""
    old = Pack.model_validate_json(stored)
    offered = {tool.name for tool in old.tools}
    tools = [tool for tool in file.pack.tools if tool.name in offered or not tool.optional]
    return file.pack.model_copy(update={"tools": tools}).stored() == old.stored()


async def put(manager: Manager, names: Sequence[str], file: PackFile, *, replace: bool = True) -> list[str]:
    """For all of these tenants, or for none. Returns notes for the operator."""
    notes, name = [], file.pack.name
    async with manager.control.transaction() as transaction:
        for tenant in sorted(set(map(fold, names))):
            async with _changing(Manager(transaction, manager.principal), "add pack", tenant, name) as operation:
                if operation.before and not replace:
                    message = f"{tenant} already has a pack called {name}."
                    raise Failure(Code.BLOCKED, message, "Say that it is to be replaced.").about("replacement")
                validation = await validate_pack(file, await tenants.get(transaction, tenant))
                await packs.save(transaction, operation.tenant_id, name, validation.pack.stored())
                notes += validation.notes
                if operation.before:
                    operation.action = "replace pack"
                    offered = {entry.name for _, entry in validation.pack.entries()}
                    had = (each for part in packs.PARTS for each in operation.before[part])
                    gone = ", ".join(each for each in had if each not in offered)
                    notes.append(f"This replaces the pack {name} of {tenant}." + (f" Gone: {gone}." if gone else ""))
    return notes


async def remove(manager: Manager, tenant: str, name: str) -> None:
    async with _changing(manager, "remove pack", tenant, name) as operation:
        await packs.remove(operation.control, operation.tenant_id, name)


def _changing(manager: Manager, action: str, tenant: str, name: str) -> AbstractAsyncContextManager[Operation]:
    return manager.changing(action, "operator", tenant, {"pack": fold(name)}, partial(_state, name), "attachments")


async def _state(name: str, control: Control, tenant_id: UUID) -> Json | None:
    """A digest stands for the definition, which can be far larger than a record."""
    stored, listed = await packs.definition(control, tenant_id, name), await packs.listing(control, tenant_id)
    if not (stored and (row := row_named(listed, name))):
        return None
    return {part: row[part] for part in packs.PARTS} | {"sha256": hashlib.sha256(stored.encode()).hexdigest()}
