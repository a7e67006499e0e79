"""What processes tell each other, always on behalf of one tenant."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple
from uuid import UUID

Kind = Literal[
    "changed",  # The tenant's settings, members, tokens or tools.
    "updated",  # The resource whose URI is the subject.
    "session",  # The stored subscriptions of the session that is the subject.
    "cancel",  # The request that is the subject.
    "answer",  # A client's answer to the question that is the subject is in the mailbox.
]


class Event(NamedTuple):
    tenant_id: UUID
    kind: Kind
    subject: str = ""


Listener = Callable[[Event], object]


class Events:
    """Delivers events inside one process. The change feed brings in those of the others."""

    def __init__(self) -> None:
        self._everything: list[Listener] = []
        self._by_tenant: dict[UUID, list[Listener]] = {}

    def watch(self, listener: Listener) -> None:
        """Hear every tenant's events, before any subscriber does."""
        self._everything.append(listener)

    @contextmanager
    def subscribe(self, tenant_id: UUID, listener: Listener) -> Iterator[None]:
        listeners = self._by_tenant.setdefault(tenant_id, [])
        listeners.append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._by_tenant[tenant_id]

    def publish(self, event: Event) -> None:
        for listener in (*self._everything, *self._by_tenant.get(event.tenant_id, ())):
            listener(event)

    def publish_missed(self) -> None:
        """Tell every subscriber to look again, after a gap in which events may have been lost."""
        for tenant_id in list(self._by_tenant):
            self.publish(Event(tenant_id, "changed"))
