"""Whether this process can serve calls, and saying so in every place where an operator looks."""

import asyncpg

from app.core.errors import ControlUnavailable
from app.core.log import log
from app.server import telemetry
from app.store.audit_writer import AuditWriter
from app.store.control import Control
from app.store.feed import Feed

# What a call needs besides the audit log: looking its token up, and spending from its rate.
_PROBE = "update rate_bucket set calls = calls where false and exists (select from token, member, tenant)"


class Health:
    def __init__(self, control: Control, feed: Feed, audit: AuditWriter) -> None:
        self._control = control
        self._feed = feed
        self._audit = audit
        self._pool_problem: str | None = None
        self._logged: str | None = None

    @property
    def problem(self) -> str | None:
        return self._audit.problem or self._pool_problem or self._feed.problem

    async def probe(self) -> None:
        try:
            await self._control.fetch(_PROBE)
            self._pool_problem = None
        except (ControlUnavailable, asyncpg.PostgresError) as error:
            self._pool_problem = f"The control database cannot be used: {str(error).splitlines()[0]}"

    async def report(self) -> None:
        problem = self.problem
        telemetry.READY.set(not problem)
        self._feed.is_refusing = bool(problem)
        if problem and not self._logged:
            log.error("control database lost", cause=problem)
        elif self._logged and not problem:
            log.info("control database is back")
        self._logged = problem
