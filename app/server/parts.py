"""Builds one gateway process: the features, the pipeline over them, and the three faces over that."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

from app.console.visit import Console
from app.control.approvals import StoredApprovals
from app.control.database import Control
from app.control.feed import Feed
from app.control.rates import RateLimiter
from app.core.background import every
from app.core.budget import Claim
from app.core.events import Events
from app.core.log import writer
from app.core.offer import Feature
from app.core.settings import Settings
from app.gateway.confirmation import Confirmations
from app.gateway.menu import Menus
from app.gateway.notices import Notices
from app.gateway.pipeline import Pipeline
from app.identity.authenticator import Authenticator
from app.identity.issuer import Issuer
from app.packs.feature import PackFeature
from app.server import telemetry
from app.server.health import Health
from app.server.services import Services, running_services
from app.server.web import make_site
from app.sql.feature import SqlFeature
from app.tasks.feature import TaskFeature
from app.tenantdb.pools import Pools
from app.transport.challenges import Challenges
from app.transport.endpoint import Endpoint
from app.transport.origins import Origins
from app.transport.refusals import Refusals
from app.transport.switchboard import Switchboard
from app.upstreams.feature import UpstreamFeature
from app.web.site import Site

FeatureFactory = Callable[[Events], Feature]


@dataclass(frozen=True)
class Parts:
    control: Control
    feed: Feed
    health: Health
    endpoint: Endpoint
    site: Site
    console: Console


@asynccontextmanager
async def running_parts(
    settings: Settings, draining: asyncio.Event, extra_features: Sequence[FeatureFactory] = ()
) -> AsyncIterator[Parts]:
    with _observers(settings) as observers:
        async with running_services(settings) as services:
            features = [*_features(services), *(make(services.events) for make in extra_features)]
            pipeline = _pipeline(services, features, observers)
            issuer = Issuer(settings.jwt_issuer, settings.jwt_audience, settings) if settings.jwt_issuer else None
            endpoint = _endpoint(services, pipeline, issuer, draining)
            site = make_site(settings, services.control, endpoint, issuer)
            console = Console(services.console_control, pipeline, services.sources)
            async with (
                every(1, partial(_sample_gauges, services.pools, endpoint)),
                every(5, endpoint.authenticator.tidy),
                every(60, site.sessions.expire),
            ):
                yield Parts(services.control, services.feed, services.health, endpoint, site, console)


def _features(services: Services) -> list[Feature]:
    """Where names clash, the earlier feature wins."""
    return [
        SqlFeature(services.sources),
        TaskFeature(services.board),
        PackFeature(services.sources),
        UpstreamFeature(services.remotes),
    ]


def _pipeline(services: Services, features: Sequence[Feature], observers: Sequence[telemetry.Observer]) -> Pipeline:
    control, menus = services.control, Menus(features, services.events)
    return Pipeline(
        menus=menus,
        notices=Notices(menus, services.events, services.settings.max_streams),
        keyring=control.keyring,
        limiter=RateLimiter(control, services.feed),
        confirmations=Confirmations(control.keyring, services.ledger, StoredApprovals(control)),
        audit=services.audit_log,
        summaries=services.summaries,
        observers=observers,
    )


def _endpoint(services: Services, pipeline: Pipeline, issuer: Issuer | None, draining: asyncio.Event) -> Endpoint:
    origins = Origins(services.settings)
    return Endpoint(
        pipeline=pipeline,
        authenticator=Authenticator(services.control, services.feed, services.events, issuer),
        origins=origins,
        challenges=Challenges(services.settings, origins),
        refusals=Refusals(
            services.audit_log, services.summaries, lambda reason: telemetry.AUTH_FAILURES.labels(reason).inc()
        ),
        switchboard=Switchboard(services.sessions, services.mailbox, services.events),
        draining=draining,
    )


@contextmanager
def _observers(settings: Settings) -> Iterator[list[telemetry.Observer]]:
    always: list[telemetry.Observer] = [telemetry.count_call]
    if settings.log_level in {"debug", "info"}:
        always.append(telemetry.call_logger())
    if settings.otel_endpoint:
        with telemetry.tracing(settings.otel_endpoint) as trace_call:
            yield [*always, trace_call]
    else:
        yield always


async def _sample_gauges(pools: Pools, endpoint: Endpoint) -> None:
    telemetry.CONNECTIONS.labels("busy").set(pools.busy)
    telemetry.CONNECTIONS.labels("idle").set(pools.idle)
    telemetry.OPEN_REQUESTS.set(len(endpoint.switchboard.running))
    telemetry.HELD_BYTES.set(Claim.total)
    telemetry.DROPPED_LINES.set(writer.dropped)
