"""What one process holds open: its pools, its stores, and the jobs that keep them tidy."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from app.aio.background import every, finish_detached
from app.core.events import Events
from app.core.settings import Settings
from app.features.tasks.board import Board
from app.features.tasks.rows import expire_leases
from app.features.upstreams.attaching import Refresher
from app.features.upstreams.remotes import Remotes
from app.gateway.summaries import FLUSH_SECONDS, Summaries
from app.oauth import clients, grants
from app.postgres.driver.pools import Pools
from app.postgres.source import Sources
from app.server import telemetry
from app.server.health import Health
from app.server.storage import open_control
from app.store import audit_partitions, tokens, usage
from app.store.audit_writer import AuditWriter
from app.store.control import QUERY_SECONDS, Control
from app.store.feed import BEAT_SECONDS, Feed
from app.store.ledger import StoredLedger
from app.store.mailbox import Mailbox
from app.store.sessions import SessionStore, tenant_semaphore


class Resources:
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
        semaphore = tenant_semaphore()
        self.sessions = SessionStore(control, semaphore)
        self.mailbox = Mailbox(control, self.events, semaphore)
        self.pools = Pools(settings.max_connections, control)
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
async def running_resources(settings: Settings) -> AsyncIterator[Resources]:
    open_pool = partial(open_control, settings, timeout=QUERY_SECONDS)
    async with open_pool() as control, open_pool() as for_tasks, open_pool() as for_console, AsyncExitStack() as stack:
        resources = Resources(settings, control, for_tasks, for_console)

        # These run last to first, so whatever is still at work can write its audit record.
        stack.callback(resources.feed.close)
        stack.push_async_callback(resources.audit_log.drain)
        stack.push_async_callback(resources.summaries.flush)
        stack.push_async_callback(resources.pools.close_idle, 0)
        stack.push_async_callback(finish_detached, QUERY_SECONDS)
        stack.push_async_callback(resources.remotes.sweep, 0)
        stack.push_async_callback(resources.refresher.stop)

        await resources.feed.beat()
        for seconds, job in (
            (BEAT_SECONDS, resources.feed.beat),
            (BEAT_SECONDS, resources.audit_log.watch),
            (1, resources.health.probe),
            (0.1, resources.health.report),
            (FLUSH_SECONDS, resources.summaries.flush),
            (1, resources.refresher.start_due),
            (2, partial(expire_leases, for_tasks)),
            (5, resources.sources.sweep),
            (5, partial(usage.roll_up, for_console)),
            (60, resources.remotes.sweep),
            (60, resources.expire),
            (60, partial(audit_partitions.maintain, for_console, settings.audit_retention_days)),
        ):
            await stack.enter_async_context(every(seconds, job))
        yield resources
