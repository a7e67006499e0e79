"""Audit records for what people do outside MCP."""

from datetime import UTC, datetime

from app.control import audit
from app.control.database import Control
from app.core.audit import AuditRecord, stored_arguments
from app.core.call import new_request_id
from app.core.codec import Json
from app.core.model import Caller


async def record_action(control: Control, caller: Caller, action: str, arguments: Json) -> None:
    tenant = caller.tenant
    who = (tenant.id, tenant.name, caller.actor, caller.credential)
    record = AuditRecord(datetime.now(UTC), new_request_id(), action, "ok", *who, arguments=stored_arguments(arguments))
    await audit.insert(control, [record])
