"""What one process holds open: its pools, its stores, and the jobs that keep them tidy."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from app.control import audit_partitions, tokens, usage
from app.control.audit_writer import AuditWriter
from app.control.database import QUERY_SECONDS, Control
from app.control.feed import BEAT_SECONDS, Feed
from app.control.ledger import StoredLedger
from app.control.mailbox import Mailbox
from app.control.sessions import SessionStore, tenant_turns
from app.core.background import every, finish_detached
from app.core.events import Events
from app.core.settings import Settings
from app.gateway.summaries import FLUSH_SECONDS, Summaries
from app.oauth import clients, grants
from app.server import telemetry
from app.server.health import Health
from app.server.storage import open_control
from app.tasks.board import Board
from app.tasks.rows import expire_leases
from app.tenantdb.pools import Pools
from app.tenantdb.source import Sources
from app.upstreams.registry import Refresher
from app.upstreams.remotes import Remotes


class Services:
    def __init__(self, settings: Settings, control: Control, for_tasks: Control, for_console: Control) -> None:
        """Tasks and the console have pools of their own, so that neither can hold up the audit log."""
        self.settings = settings
        self.control = control
        self.console_control = for_console
        self.events = Events()
        self.feed = Feed(control, self.events)
        self.audit_log = AuditWriter(control)
        self.summaries = Summaries(self.audit_log, telemetry.count_refusal)
        self.health = Health(control, self.feed, self.audit_log)
        self.ledger = StoredLedger(control)
        turns = tenant_turns()
        self.sessions = SessionStore(control, turns)
        self.mailbox = Mailbox(control, self.events, turns)
        self.pools = Pools(settings.max_connections)
        self.sources = Sources(self.pools)
        self.board = Board(for_tasks)
        self.remotes = Remotes(control, self.mailbox, self.events)
        self.refresher = Refresher(control, self.remotes.signer)

    async def expire(self) -> None:
        for store in (self.sessions, self.mailbox, self.ledger):
            await store.expire()
        for expire in (usage.expire, grants.expire, clients.expire, tokens.forget_removed):
            await expire(self.control)


@asynccontextmanager
async def running_services(settings: Settings) -> AsyncIterator[Services]:
    open_pool = partial(open_control, settings, timeout=QUERY_SECONDS)
    async with open_pool() as control, open_pool() as for_tasks, open_pool() as for_console, AsyncExitStack() as stack:
        services = Services(settings, control, for_tasks, for_console)

        # These run last to first, so whatever is still at work can write its audit record.
        stack.callback(services.feed.close)
        stack.push_async_callback(services.audit_log.drain)
        stack.push_async_callback(services.summaries.flush)
        stack.push_async_callback(services.pools.close_idle, 0)
        stack.push_async_callback(finish_detached, QUERY_SECONDS)
        stack.push_async_callback(services.remotes.sweep, 0)
        stack.push_async_callback(services.refresher.stop)

        await services.feed.beat()
        for seconds, job in (
            (BEAT_SECONDS, services.feed.beat),
            (BEAT_SECONDS, services.audit_log.watch),
            (1, services.health.probe),
            (0.1, services.health.report),
            (FLUSH_SECONDS, services.summaries.flush),
            (1, services.refresher.start_due),
            (2, partial(expire_leases, for_tasks)),
            (5, services.sources.sweep),
            (5, partial(usage.roll_up, for_console)),
            (60, services.remotes.sweep),
            (60, services.expire),
            (60, partial(audit_partitions.maintain, for_console, settings.audit_retention_days)),
        ):
            await stack.enter_async_context(every(seconds, job))
        yield services
