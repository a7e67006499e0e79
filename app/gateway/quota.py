"""How many of something each tenant may have open in one process."""

from collections import Counter
from uuid import UUID

from app.core.errors import Code, Failure


class Quota:
    def __init__(self, what: str, limit: int) -> None:
        self._what = what
        self._limit = limit
        self._open: Counter[UUID] = Counter()

    def take(self, tenant_id: UUID) -> None:
        if self._open[tenant_id] >= self._limit:
            raise Failure(
                Code.BUSY,
                f"Your tenant already has {self._limit} {self._what} open.",
                "Close some, or try again shortly.",
                retry_after_seconds=5,
            )
        self._open[tenant_id] += 1

    def give_back(self, tenant_id: UUID) -> None:
        self._open[tenant_id] -= 1
