"""What a destructive tool returns in place of a result, and the stores that confirming it needs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, Protocol

from app.core.codec import Json
from app.core.model import Caller
from app.core.parameters import Parameter

CONFIRM = Parameter("confirm", "string", "Leave out to preview. To commit, repeat the call with the preview's value.")

CommitStatus = Literal["committed", "aborted", "undecided"]
BeforeCommit = Callable[[str, Json], Awaitable[None]]
"""Takes a marker for `Change.commit_status` and the result. If it raises, the change must not commit."""


class CommitInterrupted(Exception):
    """COMMIT was sent and no answer came."""


class Change(ABC):
    summary: str
    """What a person is asked to agree to."""
    identity: object
    """JSON that says exactly what would be done, and where. A confirmation is bound to it."""
    needs_approval: bool = False

    async def plan(self) -> str:
        """For an approver. It must not run the change."""
        return ""

    @abstractmethod
    async def preview(self) -> Json:
        """Leaves nothing changed. The result has `rows_affected`."""

    @abstractmethod
    async def commit(self, expected_rows: int, before_commit: BeforeCommit) -> Json: ...

    @abstractmethod
    async def commit_status(self, marker: str) -> CommitStatus: ...


class Entry(NamedTuple):
    """One confirmation's progress. `outcome` is a result, or a failure if it has an `error`."""

    version: str
    state: Literal["running", "committing", "done"]
    until: float = 0
    """After this, whoever wrote the entry is taken to be gone."""
    marker: str = ""
    outcome: Json | None = None


class Ledger(Protocol):
    async def read(self, caller: Caller, key: str) -> Entry | None: ...

    async def swap(self, caller: Caller, key: str, old: Entry | None, new: Entry) -> bool:
        """Store `new` only if `old` is still there."""


class Approvals(Protocol):
    async def require(self, caller: Caller, digest: str, change: Change) -> str:
        """The id of an unused approval. Otherwise asks for one and raises approval_pending."""

    async def use(self, caller: Caller, approval_id: str) -> None: ...
