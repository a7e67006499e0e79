"""Audit records for what people do outside MCP."""

from datetime import UTC, datetime

from app.core.audit import AuditRecord, stored_arguments
from app.core.call import new_request_id
from app.core.codec import Json
from app.core.model import Caller
from app.store.audit_writer import insert
from app.store.control import Control


async def record_action(control: Control, caller: Caller, action: str, arguments: Json) -> None:
    stored = stored_arguments(arguments)
    await insert(
        control, [AuditRecord(datetime.now(UTC), new_request_id(), action, "ok", *caller.owner, arguments=stored)]
    )
