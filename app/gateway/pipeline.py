"""The one path that every request takes, whatever its transport, era or feature."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND
from mcp_types.methods import CLIENT_REQUESTS, validate_client_request
from pydantic import ValidationError

from app.core.audit import AuditLog, AuditRecord
from app.core.call import Call, InputRequired
from app.core.change import Change
from app.core.codec import Json
from app.core.errors import ControlUnavailable, Failure, ProtocolError, Unauthenticated
from app.core.keyring import Keyring
from app.core.log import log
from app.core.model import Caller
from app.core.offer import json_result
from app.gateway import outcomes, rounds
from app.gateway.confirmation import Confirmations
from app.gateway.menu import Menus
from app.gateway.methods import LISTEN, METERED, METHODS, Work
from app.gateway.notices import Notices
from app.gateway.quota import Quota

MAX_OPEN_CALLS = 500


class Limiter(Protocol):
    async def admit(self, caller: Caller) -> None:
        """Raises a rate_limited Failure."""


@dataclass
class Pipeline:
    menus: Menus
    notices: Notices
    keyring: Keyring
    limiter: Limiter
    confirmations: Confirmations
    audit: AuditLog
    observers: Sequence[Callable[[Call, AuditRecord], None]] = ()
    _open_calls: Quota = field(default_factory=partial(Quota, "calls", MAX_OPEN_CALLS))

    async def serve(self, call: Call) -> Json:
        """The result, or a ProtocolError. Neither leaves before the audit record is committed."""
        answer: Json | ProtocolError
        try:
            answer, outcome = await self._run(call)
        except InputRequired as needed:
            answer, outcome = rounds.pause(call, needed, self.keyring), "input_required"
        except Failure as failure:
            answer, outcome = outcomes.from_failure(call, failure), failure.code
        except ProtocolError as error:
            answer, outcome = error, outcomes.outcome_of(error)
        except (asyncio.CancelledError, Unauthenticated):
            with suppress(ControlUnavailable):
                await self._record(call, "cancelled")
            raise
        except ControlUnavailable:
            raise
        except Exception:
            log.exception("internal error", request_id=call.request_id)
            answer, outcome = outcomes.internal_error(call), "internal_error"

        await self._record(call, outcome)
        if isinstance(answer, ProtocolError):
            raise answer
        return outcomes.for_era(call, answer)

    async def refuse(self, call: Call, error: ProtocolError) -> None:
        """Record a request that its transport turned away."""
        await self._record(call, outcomes.outcome_of(error))

    async def _run(self, call: Call) -> tuple[Json, str]:
        """Validate, authorize, limit, run and confirm. Returns the result and its outcome."""
        _validate(call)
        if call.method == LISTEN:
            await self.notices.stream(call)
        work = self._authorize(call)
        if call.method in METERED:
            await self.limiter.admit(call.caller)
        tenant_id = call.caller.tenant.id
        self._open_calls.take(tenant_id)
        try:
            result: Json | Change = await work()
            if isinstance(result, dict):
                return result, "tool_error" if result.get("isError") else "ok"
            settled, outcome = await self.confirmations.settle(call, result, self._record)
            return json_result(settled), outcome
        finally:
            self._open_calls.give_back(tenant_id)

    def _authorize(self, call: Call) -> Work:
        if call.client.is_modern:
            rounds.resume(call, self.keyring)
        return METHODS[call.method](call, self.menus.of(call.caller.tenant))

    async def _record(self, call: Call, outcome: str) -> None:
        if call.method == "ping":
            return
        record = outcomes.audit_record(call, outcome)
        await self.audit.record(record)
        for observe in self.observers if outcome != "started" else ():
            observe(call, record)


def _validate(call: Call) -> None:
    is_served = call.method in METHODS or call.method == LISTEN
    if not is_served or (call.method, call.client.version) not in CLIENT_REQUESTS:
        raise ProtocolError(
            METHOD_NOT_FOUND,
            f"Method not found: protocol {call.client.version} has no {call.method[:80]!r}. Try tools/list.",
            status=404 if call.client.is_modern else 200,
        )
    try:
        validate_client_request(call.method, call.client.version, call.params)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))[:200]
        status = 400 if call.client.is_modern and "_meta" in where else 200
        raise ProtocolError(INVALID_PARAMS, f"Invalid {where}: {problem['msg']}.", status=status) from None
