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

from app.aio.budget import offload_if, wait_for_room
from app.core.audit import AuditLog, AuditRecord
from app.core.call import Call, InputRequired
from app.core.change import Change
from app.core.codec import Json
from app.core.errors import Code, ControlUnavailable, Failure, ProtocolError, Unauthenticated
from app.core.feature import json_result
from app.core.log import log
from app.core.model import Caller
from app.crypto.keyring import Keyring
from app.gateway import outcomes, request_state
from app.gateway.confirmation import Confirmations
from app.gateway.methods import LISTEN, METERED, METHODS, Work
from app.gateway.notices import Notices
from app.gateway.quota import Quota
from app.gateway.registry import Registries, Registry
from app.gateway.summaries import Allowances, Summaries

MAX_OPEN_CALLS = 500
BYTES_A_CALL = 8192
"""A message counts as one more call for each of these."""
MEMBER_ENDINGS, _TENANT_ENDINGS = 2 * MAX_OPEN_CALLS, 8 * MAX_OPEN_CALLS
_RECORDED_REFUSALS = 20
_PAST_A_LIMIT = frozenset({Code.RATE_LIMITED, Code.BUSY})


class Limiter(Protocol):
    """Both raise a rate_limited Failure."""

    async def admit(self, caller: Caller, calls: int = 1) -> None: ...

    async def admit_request(self, caller: Caller) -> None:
        """From a wider allowance, for every request: also one that lists, pings or is invalid."""


@dataclass
class Pipeline:
    registries: Registries
    notices: Notices
    keyring: Keyring
    limiter: Limiter
    confirmations: Confirmations
    audit: AuditLog
    summaries: Summaries
    observers: Sequence[Callable[[Call, AuditRecord], None]] = ()
    _open_calls: Quota = field(default_factory=partial(Quota, "calls", MAX_OPEN_CALLS))
    _refusals: Allowances = field(default_factory=Allowances)
    _endings: Allowances = field(default_factory=Allowances)

    async def serve(self, call: Call) -> Json:
        """The result, or a ProtocolError. Neither leaves before the audit record is committed."""
        answer: Json | ProtocolError
        try:
            answer, outcome = await self._run(call)
        except InputRequired as needed:
            answer, outcome = request_state.pause(call, needed, self.keyring), "input_required"
        except Failure as failure:
            answer, outcome = outcomes.from_failure(call, failure), failure.code
        except ProtocolError as error:
            answer, outcome = error, outcomes.outcome_of(error)
        except (asyncio.CancelledError, Unauthenticated):
            with suppress(ControlUnavailable):
                await self._record(call, "cancelled")
            raise
        except ControlUnavailable:
            await self.summaries.count(outcomes.counted_record(call, ControlUnavailable.OUTCOME))
            raise
        except Exception:
            log.exception("internal error", request_id=call.request_id)
            answer, outcome = outcomes.internal_error(call), "internal_error"

        if call.method != "ping" or outcome != "ok" or call.size >= BYTES_A_CALL:
            await self._record(call, outcome)
        if isinstance(answer, ProtocolError):
            try:
                raise answer
            finally:
                del answer  # Or its traceback would keep the whole message until the next collection.
        return outcomes.for_era(call, answer)

    async def admit(self, call: Call) -> None:
        """What any message costs its sender, before it is looked at. Raises a Failure."""
        await self.limiter.admit_request(call.caller)
        if call.size >= BYTES_A_CALL:
            await self.limiter.admit(call.caller, call.size // BYTES_A_CALL + (call.method in METERED))

    async def check_allowance(self, caller: Caller) -> None:
        """Before a message that is costly even to read. Raises a Failure if `admit` would."""
        await self.limiter.admit_request(caller)
        await self.limiter.admit(caller, 0)

    def admits_ending(self, caller: Caller, size: int) -> bool:
        """Cancellations and answers end work that was already admitted, so they have an allowance of their own."""
        take, cost = self._endings.take, 1 + size // BYTES_A_CALL
        return take(caller.member_id, MEMBER_ENDINGS, cost) and take(caller.tenant.id, _TENANT_ENDINGS, cost)

    async def refuse(self, call: Call, error: ProtocolError | Failure) -> None:
        """Record a request that its transport turned away. Past its sender's limit, that is raised in its place."""
        if isinstance(error, Failure) and error.code is not Code.TOO_LARGE:
            return await self._record(call, error.code)
        try:
            await self.admit(call)
        except Failure as past_a_limit:
            await self._record(call, past_a_limit.code)
            raise
        return await self._record(call, error.code if isinstance(error, Failure) else outcomes.outcome_of(error))

    async def _run(self, call: Call) -> tuple[Json, str]:
        """Charge, validate, authorize, limit, run and confirm. Returns the result and its outcome."""
        if self.audit.problem:
            await self.audit.check()
        await self.admit(call)
        await offload_if(call.is_large, _validate, call)
        if call.method == LISTEN:
            await self.notices.stream(call)
        work = await offload_if(call.is_large, self._authorize, call, await self.registries.of(call.caller.tenant))
        if call.method in METERED and call.size < BYTES_A_CALL:
            await self.limiter.admit(call.caller)
        tenant_id = call.caller.tenant.id
        self._open_calls.take(tenant_id)
        try:
            await wait_for_room()
            result: Json | Change = await work()
            if isinstance(result, dict):
                return result, "tool_error" if result.get("isError") else "ok"
            await self.audit.check()  # Even a preview runs triggers.
            settled, outcome = await self.confirmations.settle(call, result, self._record)
            return json_result(settled), outcome
        finally:
            self._open_calls.give_back(tenant_id)

    def _authorize(self, call: Call, registry: Registry) -> Work:
        if call.client.is_modern:
            request_state.resume(call, self.keyring)
        return METHODS[call.method](call, registry)

    async def _record(self, call: Call, outcome: str) -> None:
        if outcome in _PAST_A_LIMIT and not self._refusals.take((call.caller.member_id, outcome), _RECORDED_REFUSALS):
            return await self.summaries.count(outcomes.counted_record(call, outcome))
        record = await offload_if(call.is_large, outcomes.audit_record, call, outcome)
        await self.audit.record(record)
        for observe in self.observers if outcome != "started" else ():
            observe(call, record)
        return None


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
