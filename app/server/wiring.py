"""Builds one gateway process: the features, the pipeline over them, and the faces over that."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

from app.aio.background import every
from app.aio.budget import Claim
from app.console.console_request import Console
from app.core.events import Events
from app.core.feature import Feature
from app.core.log import writer
from app.core.settings import Settings
from app.features.packs.feature import PackFeature
from app.features.sql.feature import SqlFeature
from app.features.tasks.feature import TaskFeature
from app.features.upstreams.feature import UpstreamFeature
from app.gateway.confirmation import Confirmations
from app.gateway.notices import Notices
from app.gateway.pipeline import Pipeline
from app.gateway.registry import Registries
from app.identity.authenticator import Authenticator
from app.identity.issuer import Issuer
from app.postgres.driver.pools import Pools
from app.server import telemetry
from app.server.health import Health
from app.server.resources import Resources, running_resources
from app.server.web import make_site
from app.store.approvals import StoredApprovals
from app.store.control import Control
from app.store.feed import Feed
from app.store.rates import RateLimiter
from app.transport.challenges import Challenges
from app.transport.endpoint import Endpoint
from app.transport.open_requests import OpenRequests
from app.transport.origins import Origins
from app.transport.refusals import Refusals
from app.web.managers import Managers
from app.web.site import Site

FeatureFactory = Callable[[Events], Feature]


@dataclass(frozen=True)
class Wiring:
    control: Control
    feed: Feed
    health: Health
    endpoint: Endpoint
    site: Site
    console: Console


@asynccontextmanager
async def running_wiring(
    settings: Settings, draining: asyncio.Event, extra_features: Sequence[FeatureFactory] = ()
) -> AsyncIterator[Wiring]:
    with _observers(settings) as observers:
        async with running_resources(settings) as resources:
            features = [*_features(resources), *(make(resources.events) for make in extra_features)]
            pipeline = _pipeline(resources, features, observers)
            issuer = Issuer(settings.jwt_issuer, settings.jwt_audience, settings) if settings.jwt_issuer else None
            endpoint = _endpoint(resources, pipeline, issuer, draining)
            site = make_site(settings, resources.control, endpoint, issuer)
            console = Console(Managers(resources.console_control, pipeline), pipeline, resources.sources)
            async with (
                every(1, partial(_sample_gauges, resources.pools, endpoint)),
                every(5, endpoint.authenticator.tidy),
                every(60, site.sessions.expire),
            ):
                yield Wiring(resources.control, resources.feed, resources.health, endpoint, site, console)


def _features(resources: Resources) -> list[Feature]:
    """Where names clash, the earlier feature wins."""
    return [
        SqlFeature(resources.sources),
        TaskFeature(resources.board),
        PackFeature(resources.sources),
        UpstreamFeature(resources.remotes),
    ]


def _pipeline(resources: Resources, features: Sequence[Feature], observers: Sequence[telemetry.Observer]) -> Pipeline:
    control, registries = resources.control, Registries(features, resources.events)
    return Pipeline(
        registries=registries,
        notices=Notices(registries, resources.events, resources.settings.max_streams),
        keyring=control.keyring,
        limiter=RateLimiter(control, resources.feed),
        confirmations=Confirmations(control.keyring, resources.ledger, StoredApprovals(control)),
        audit=resources.audit_log,
        summaries=resources.summaries,
        observers=observers,
    )


def _endpoint(resources: Resources, pipeline: Pipeline, issuer: Issuer | None, draining: asyncio.Event) -> Endpoint:
    origins = Origins(resources.settings)
    return Endpoint(
        pipeline=pipeline,
        authenticator=Authenticator(resources.control, resources.feed, resources.events, issuer),
        origins=origins,
        challenges=Challenges(resources.settings, origins),
        refusals=Refusals(
            resources.audit_log, resources.summaries, lambda reason: telemetry.AUTH_FAILURES.labels(reason).inc()
        ),
        open_requests=OpenRequests(resources.sessions, resources.mailbox, resources.events),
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
    telemetry.OPEN_REQUESTS.set(len(endpoint.open_requests.running))
    telemetry.HELD_BYTES.set(Claim.total)
    telemetry.DROPPED_LINES.set(writer.dropped)
