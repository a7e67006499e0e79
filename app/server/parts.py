"""Builds one gateway process from its parts, and keeps their background jobs running."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from app.console.visit import Console
from app.control import audit, usage
from app.control.approvals import StoredApprovals
from app.control.database import QUERY_SECONDS, Control
from app.control.feed import BEAT_SECONDS, Feed
from app.control.ledger import StoredLedger
from app.control.rates import RateLimiter
from app.control.sessions import SessionStore
from app.core.background import every, finish_detached
from app.core.events import Events
from app.core.offer import Feature
from app.core.settings import Settings
from app.gateway.confirmation import Confirmations
from app.gateway.menu import Menus
from app.gateway.notices import Notices
from app.gateway.pipeline import Pipeline
from app.identity.authenticator import Authenticator
from app.identity.issuer import Issuer
from app.oauth import clients, grants
from app.packs.feature import PackFeature
from app.server import telemetry
from app.server.storage import open_control
from app.server.web import make_site
from app.sql.feature import SqlFeature
from app.tasks.board import Board
from app.tasks.feature import TaskFeature
from app.tasks.rows import expire_leases
from app.tenantdb.pools import Pools
from app.tenantdb.source import Sources
from app.transport.challenges import Challenges
from app.transport.endpoint import Endpoint
from app.transport.origins import Origins
from app.transport.refusals import Refusals
from app.transport.switchboard import Switchboard
from app.upstreams.feature import UpstreamFeature
from app.upstreams.registry import Refresher
from app.upstreams.remotes import Remotes
from app.web.site import Site

FeatureFactory = Callable[[Events], Feature]


@dataclass(frozen=True)
class Parts:
    control: Control
    feed: Feed
    endpoint: Endpoint
    site: Site
    console: Console


@asynccontextmanager
async def running_parts(
    settings: Settings, draining: asyncio.Event, extra_features: Sequence[FeatureFactory] = ()
) -> AsyncIterator[Parts]:
    async with AsyncExitStack() as stack:
        control = await stack.enter_async_context(open_control(settings, timeout=QUERY_SECONDS))
        events = Events()
        feed = Feed(control, events)
        audit_log = audit.AuditWriter(control)
        sessions = SessionStore(control)
        ledger = StoredLedger(control)
        pools = Pools(settings.max_connections)
        sources = Sources(pools)

        observers: list[telemetry.Observer] = [telemetry.log_call, telemetry.count_call]
        if settings.otel_endpoint:
            observers.append(stack.enter_context(telemetry.tracing(settings.otel_endpoint)))
        # Tasks have their own pool, so that a busy queue cannot hold up the audit log.
        board = Board(await stack.enter_async_context(Control.open(control.dsn, control.keyring)))
        remotes = Remotes(control, sessions, events)
        refresher = Refresher(control, remotes.signer)
        features: list[Feature] = [
            SqlFeature(sources),
            TaskFeature(board),
            PackFeature(sources),
            UpstreamFeature(remotes),
        ]
        menus = Menus([*features, *(make(events) for make in extra_features)], events)
        pipeline = Pipeline(
            menus=menus,
            notices=Notices(menus, events, settings.max_streams),
            keyring=control.keyring,
            limiter=RateLimiter(control, feed),
            confirmations=Confirmations(control.keyring, ledger, StoredApprovals(control)),
            audit=audit_log,
            observers=observers,
        )
        origins = Origins(settings)
        jwt_issuer = Issuer(settings.jwt_issuer, settings.jwt_audience, settings) if settings.jwt_issuer else None
        endpoint = Endpoint(
            pipeline=pipeline,
            authenticator=Authenticator(control, feed, events, jwt_issuer),
            origins=origins,
            challenges=Challenges(settings, origins),
            refusals=Refusals(audit_log, lambda reason: telemetry.AUTH_FAILURES.labels(reason).inc()),
            switchboard=Switchboard(sessions, events),
            draining=draining,
        )
        site = make_site(settings, control, endpoint, jwt_issuer)
        # So has the console, whose searches of the audit log can be slow.
        console = Console(
            await stack.enter_async_context(Control.open(control.dsn, control.keyring)), pipeline, sources
        )

        async def measure() -> None:
            telemetry.CONNECTIONS.labels("busy").set(pools.busy)
            telemetry.CONNECTIONS.labels("idle").set(pools.idle)
            telemetry.OPEN_REQUESTS.set(len(endpoint.switchboard.running))

        async def expire() -> None:
            await sessions.expire()
            await ledger.expire()
            await usage.expire(control)
            await site.sessions.expire()
            await grants.expire(control)
            await clients.expire(control)
            if settings.audit_retention_days:
                await audit.expire(control, settings.audit_retention_days)

        stack.callback(feed.close)
        stack.push_async_callback(audit_log.drain)
        stack.push_async_callback(pools.close_idle, 0)
        stack.push_async_callback(finish_detached, QUERY_SECONDS)
        stack.push_async_callback(remotes.sweep, 0)
        stack.push_async_callback(refresher.stop)
        await feed.beat()
        for seconds, job in (
            (BEAT_SECONDS, feed.beat),
            (1, measure),
            (1, refresher.start_due),
            (60, remotes.sweep),
            (2, partial(expire_leases, board.control)),
            (5, sources.sweep),
            (5, endpoint.authenticator.tidy),
            (5, partial(usage.roll_up, console.control)),
            (60, expire),
        ):
            await stack.enter_async_context(every(seconds, job))
        yield Parts(control, feed, endpoint, site, console)
