"""The change feed: LISTEN/NOTIFY between processes, and proof that it is working."""

import asyncio
import os
import time
from collections.abc import Callable
from uuid import UUID

import asyncpg

from app.core.errors import ControlUnavailable
from app.core.events import Event, Events
from app.store.control import Control, Row, connect_to_control
from app.store.login import DRIVER_ERRORS

BEAT_SECONDS = 0.5
TRUST_SECONDS = 1.5
_NAME, _REFUSING = "gatepost keys", "refusing"


async def broadcast(control: Control, event: Event) -> None:
    """Reaches every process, this one included, when the transaction commits."""
    await control.fetch("select pg_notify('gatepost', $1)", f"{event.tenant_id} {event.kind} {event.subject}")


async def processes_without_first_key(control: Control) -> int:
    """How many running gateways could not open what this keyring seals."""
    count: int = await control.value(
        """select count(*) from pg_stat_activity
           where datname = current_database() and starts_with(application_name, $1)
             and strpos(application_name, $2) = 0""",
        _NAME,
        control.keyring.key_ids[0],
    )
    return count


async def processes_refusing_calls(control: Control) -> int:
    count: int = await control.value(
        "select count(*) from pg_stat_activity where datname = current_database() and application_name ^@ $1",
        f"{_NAME} {_REFUSING}",
    )
    return count


class Feed:
    """Each process notifies itself twice a second. Notifications arrive in commit order, so hearing
    its own beat proves that it has heard every earlier change. Caches are trusted only that long.
    """

    def __init__(self, control: Control, events: Events) -> None:
        self._control = control
        self._events = events
        self._name = os.urandom(6).hex()
        self._connection: asyncpg.Connection[Row] | None = None
        self._trusted_until = 0.0
        self._peers: dict[str, float] = {}
        self._shown_name = ""
        self.problem: str | None = None
        self.is_refusing = False
        """Shown in the connection's name, which can be set even when nothing can be written."""
        self.on_gap: list[Callable[[], object]] = []

    @property
    def is_current(self) -> bool:
        return time.monotonic() < self._trusted_until

    @property
    def processes(self) -> int:
        return max(1, len(self._peers))

    async def beat(self) -> None:
        try:
            async with asyncio.timeout(None if self._connection is None else TRUST_SECONDS):
                connection = self._connection or await self._listen()
                await self._show_name(connection)
                await connection.execute("select pg_notify('gatepost_beat', $1)", f"{self._name} {time.monotonic()}")
            self.problem = None
        except (ControlUnavailable, *DRIVER_ERRORS) as error:
            self.close()
            self.problem = f"There is no change feed from the control database: {str(error) or 'it did not answer.'}"
        self._peers = {name: until for name, until in self._peers.items() if until > time.monotonic()}

    def close(self) -> None:
        connection, self._connection, self._trusted_until = self._connection, None, 0
        if connection:
            connection.terminate()

    async def _listen(self) -> "asyncpg.Connection[Row]":
        connection = self._connection = await connect_to_control(self._control.dsn, command_timeout=TRUST_SECONDS)
        connection.add_termination_listener(self._distrust)
        self._shown_name = ""
        await connection.add_listener("gatepost", self._hear_event)
        await connection.add_listener("gatepost_beat", self._hear_beat)
        for forget in self.on_gap:
            forget()
        self._events.publish_missed()
        return connection

    async def _show_name(self, connection: "asyncpg.Connection[Row]") -> None:
        name = " ".join([_NAME, *[_REFUSING] * self.is_refusing, *self._control.keyring.key_ids])
        if name != self._shown_name:
            await connection.execute("select set_config('application_name', $1, false)", name)
            self._shown_name = name

    def _distrust(self, connection: object) -> None:
        if connection is self._connection:
            self._trusted_until = 0

    def _hear_event(self, _connection: object, _pid: int, _channel: str, payload: object) -> None:
        tenant_id, kind, subject = str(payload).split(" ", 2)
        self._events.publish(Event(UUID(tenant_id), kind, subject))  # type: ignore[arg-type]

    def _hear_beat(self, _connection: object, _pid: int, _channel: str, payload: object) -> None:
        name, sent_at = str(payload).split()
        self._peers[name] = time.monotonic() + 2 * TRUST_SECONDS
        if name == self._name:
            self._trusted_until = float(sent_at) + TRUST_SECONDS
