"""Audit records for what people do outside MCP."""

from datetime import UTC, datetime

from app.core.audit import AuditRecord, stored_arguments
from app.core.call import new_request_id
from app.core.codec import Json
from app.core.errors import Owner
from app.store.audit_writer import insert
from app.store.control import Control


async def record_action(control: Control, who: Owner, action: str, arguments: Json, address: str | None = None) -> None:
    stored = stored_arguments(arguments)
    record = AuditRecord(datetime.now(UTC), new_request_id(), action, "ok", *who, address=address, arguments=stored)
    await insert(control, [record])
