"""The pipeline's confirm step: preview a change, then commit it exactly once."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from app.aio.background import detach
from app.aio.budget import offload_if
from app.core.call import Call, Question
from app.core.change import Approvals, Change, CommitInterrupted, Entry, Ledger
from app.core.codec import Json, dumps
from app.core.errors import Code, Failure
from app.core.text import counted
from app.crypto.keyring import BrokenSeal, Keyring

VALID_SECONDS = 300
_PREFIX = "gpc_"
_PURPOSE = "confirmation"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1
_COMMIT_SECONDS = 1
_FIND_OUT_SECONDS = 3
# Nothing was committed and nothing was learned, so the same confirmation may be tried again.
_TRANSIENT = frozenset({Code.BUSY, Code.DATABASE_UNAVAILABLE})
_PREVIEW_AGAIN = "Call again without `confirm` for a new preview."

Record = Callable[[Call, str], Awaitable[None]]


class _Ticket(NamedTuple):
    key: str
    rows: int
    expires_at: float


@dataclass
class Confirmations:
    keyring: Keyring
    ledger: Ledger
    approvals: Approvals | None = None

    async def settle(self, call: Call, change: Change, record: Record) -> tuple[Json, str]:
        """The result, and its outcome for the audit log."""
        digest = await offload_if(call.is_large, _digest, call, change)
        given = (call.params.get("arguments") or {}).get("confirm")
        if not given:
            return await self._preview(call, change, digest), "previewed"

        ticket = self._open(call, given, digest)
        attempt = _Attempt(call, change, ticket, self.ledger, record)
        while (entry := await attempt.read()) is None or entry.state != "done":
            if entry is None or (entry.state == "running" and entry.until < time.time()):
                await self._check_still_valid(call, change, ticket, digest)
                await attempt.run()
            else:
                await attempt.wait(entry)
        if change.needs_approval and self.approvals:
            await self.approvals.use(call.caller, ticket.key)

        outcome = dict(entry.outcome or {})
        if "error" in outcome:
            raise Failure(Code(outcome.pop("error")), **outcome)
        call.rows = outcome["rows_affected"]
        return outcome, "ok" if attempt.has_run else "repeated"

    async def _preview(self, call: Call, change: Change, digest: str) -> Json:
        # An approval's id doubles as the ledger's key, so one approval allows one commit.
        key = await self._approval(call, change, digest) or secrets.token_hex(12)
        result = await change.preview()
        call.rows = result["rows_affected"]
        ticket = dumps([key, call.rows, time.time() + VALID_SECONDS])
        sealed = self.keyring.seal(ticket, _PURPOSE, f"{call.caller.member_id} {digest}")
        return result | {"committed": False, "confirm": _PREFIX + sealed}

    def _open(self, call: Call, given: Any, digest: str) -> _Ticket:
        try:
            ticket = self.keyring.open(str(given).removeprefix(_PREFIX), _PURPOSE, f"{call.caller.member_id} {digest}")
        except BrokenSeal:
            raise _invalid("`confirm` is not the value that a preview of exactly this call gave you.") from None
        return _Ticket(*orjson.loads(ticket))

    async def _check_still_valid(self, call: Call, change: Change, ticket: _Ticket, digest: str) -> None:
        if ticket.expires_at < time.time():
            raise _invalid("The confirmation has expired.")
        if await self._approval(call, change, digest) not in {None, ticket.key}:
            raise _invalid("The confirmation is older than the approval.")

    async def _approval(self, call: Call, change: Change, digest: str) -> str | None:
        if not change.needs_approval:
            return None
        assert self.approvals, "only a gateway with a control database has tenants that need approval"
        return await self.approvals.require(call.caller, digest, change)


@dataclass
class _Attempt:
    """One request's part in a confirmation that other requests, on any process, may be repeating."""

    call: Call
    change: Change
    ticket: _Ticket
    ledger: Ledger
    record: Record
    has_run: bool = False
    _entry: Entry | None = None
    _gives_up_at: float | None = None
    _pause: float = _FIRST_PAUSE

    async def read(self) -> Entry | None:
        self._entry = await self.ledger.read(self.call.caller, self.ticket.key)
        return self._entry

    async def run(self) -> None:
        if not await self._person_agrees():
            await self._finish(Failure(Code.FORBIDDEN, "The person did not agree. Nothing was changed.", "Ask them."))
            return
        # Long enough to wait for a connection and then run the statement.
        if not await self._advance("running", until=time.time() + 2 * self.call.caller.tenant.limits.timeout + 10):
            return
        self.has_run = True
        task = detach(self._commit())
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            if self._entry and self._entry.state == "running":
                task.cancel()
            detach(self._record_late_commit(task))
            raise

    async def wait(self, entry: Entry) -> None:
        """For another request to finish or, where it is gone, for the database to say what happened."""
        if entry.state == "committing" and entry.until < time.time():
            commit_status = await self.change.commit_status(entry.marker)
            if commit_status != "undecided":
                lost = _invalid("The connection was lost during COMMIT, and the write was rolled back.")
                await self._finish(entry.outcome if commit_status == "committed" else lost)
                return
            self._gives_up_at = self._gives_up_at or time.time() + _FIND_OUT_SECONDS
            if self._gives_up_at < time.time():
                raise Failure(
                    Code.OUTCOME_UNKNOWN,
                    "The connection was lost during COMMIT, and the outcome is unknown. It will not be run again.",
                    "Repeat this call later to ask again, or check the data with a query.",
                )
        # Every tenant shares the ledger's database, so a crowd of repeats must not poll it hard.
        await asyncio.sleep(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    async def _commit(self) -> None:
        try:
            await self.record(self.call, "started")
            await self._finish(await self.change.commit(self.ticket.rows, self._before_commit))
        except CommitInterrupted:
            pass
        except BaseException as error:
            if isinstance(error, Failure) and error.code not in _TRANSIENT:
                await self._finish(error)
                return
            if self._entry and self._entry.state == "running":
                await self._advance("running", until=0)
            raise

    async def _before_commit(self, marker: str, result: Json) -> None:
        outcome = result | {"committed": True}
        if not await self._advance("committing", until=time.time() + _COMMIT_SECONDS, marker=marker, outcome=outcome):
            raise Failure(Code.BUSY, "Another request took this confirmation over.", "Repeat the call for its outcome.")

    async def _record_late_commit(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task])
        if self._entry and self._entry.state == "done" and (self._entry.outcome or {}).get("committed"):
            self.call.rows = self.ticket.rows
            await self.record(self.call, "ok")

    async def _person_agrees(self) -> bool:
        message = f"Commit this change? It affects {counted(self.ticket.rows, 'row')}.\n\n{self.change.summary}"
        question = Question(
            "elicitation/create", {"message": message, "requestedSchema": {"type": "object", "properties": {}}}
        )
        if not self.call.can_ask(question):
            return True
        answer = await self.call.ask("confirm", question)
        return answer is not None and answer.get("action") == "accept"

    async def _finish(self, outcome: Json | Failure | None) -> None:
        final = outcome.to_json() if isinstance(outcome, Failure) else (outcome or {}) | {"committed": True}
        await self._advance("done", outcome=final)

    async def _advance(self, state: Any, **fields: Any) -> bool:
        entry = Entry(secrets.token_hex(8), state, **fields)
        if is_stored := await self.ledger.swap(self.call.caller, self.ticket.key, self._entry, entry):
            self._entry = entry
        return is_stored


def _digest(call: Call, change: Change) -> str:
    return hashlib.sha256(orjson.dumps([call.params["name"], change.identity], option=orjson.OPT_SORT_KEYS)).hexdigest()


def _invalid(message: str) -> Failure:
    return Failure(Code.CONFIRMATION_INVALID, message, _PREVIEW_AGAIN)
