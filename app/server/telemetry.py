"""Each finished call, as a log line, as metrics and, if asked for, as a trace span."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module

import orjson
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from app.core.audit import SUCCESSES, AuditRecord
from app.core.call import Call
from app.core.errors import ControlUnavailable, invalid
from app.core.log import writer
from app.gateway.methods import known_method

Observer = Callable[[Call, AuditRecord], None]

_NOT_ERRORS = frozenset({*SUCCESSES, "cancelled"})

CALLS = Counter("gatepost_calls", "Requests answered.", ["tenant", "method", "outcome"])
SECONDS = Histogram(
    "gatepost_call_seconds",
    "Time from a request's arrival to its result.",
    ["method"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 30),
)
AUTH_FAILURES = Counter("gatepost_auth_failures", "Refused credentials.", ["reason"])
CONNECTIONS = Gauge(
    "gatepost_tenant_connections",
    "Connections to tenants' databases.",
    ["state"],
    multiprocess_mode="livesum",
)
OPEN_REQUESTS = Gauge("gatepost_open_requests", "Calls and streams in progress.", multiprocess_mode="livesum")
READY = Gauge("gatepost_ready", "1 while calls can be authenticated and audited.", multiprocess_mode="livemin")
HELD_BYTES = Gauge("gatepost_held_bytes", "Memory claimed for open requests.", multiprocess_mode="livesum")
DROPPED_LINES = Gauge("gatepost_log_lines_dropped", "Since the process started.", multiprocess_mode="livesum")


def call_logger() -> Observer:
    """Writes the line itself. The general logger would cost a tenth of a small call."""

    def log_call(_: Call, record: AuditRecord) -> None:
        line = {
            "request_id": record.request_id,
            "tenant": record.tenant,
            "actor": record.actor,
            "method": record.method,
            "tool": record.tool,
            "outcome": record.outcome,
            "duration_ms": record.duration_ms,
            "event": "call",
            "level": "info",
            "time": record.time,
        }
        writer.write(orjson.dumps(line, option=orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE))

    return log_call


def count_call(_: Call, record: AuditRecord) -> None:
    calls, seconds = _series(record.tenant, known_method(record.method), record.outcome)
    calls.inc()
    seconds.observe(record.duration_ms / 1000)


def count_refusal(record: AuditRecord) -> None:
    """For one that goes into a summary. Refused credentials have a metric of their own."""
    if record.method != "authenticate" or record.outcome == ControlUnavailable.OUTCOME:
        CALLS.labels(record.tenant or "", record.method, record.outcome).inc()


@cache
def _series(tenant: str, method: str, outcome: str) -> tuple[Counter, Histogram]:
    return CALLS.labels(tenant, method, outcome), SECONDS.labels(method)


def metrics() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


def require_exporter() -> None:
    try:
        import_module("opentelemetry.exporter.otlp.proto.http.trace_exporter")
    except ImportError:
        raise invalid(
            "GATEPOST_OTEL_ENDPOINT needs the otel extra.", "Install it with `pip install '.[otel]'`."
        ) from None


@contextmanager
def tracing(endpoint: str) -> Iterator[Observer]:
    require_exporter()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.propagate import extract
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace import SpanKind, StatusCode

    service = os.environ.get("OTEL_SERVICE_NAME") or "gatepost"
    provider = TracerProvider(resource=Resource.create({"service.name": service}))
    collector = endpoint.rstrip("/").removesuffix("/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{collector}/v1/traces", timeout=3)))
    tracer = provider.get_tracer("gatepost")

    def trace_call(call: Call, record: AuditRecord) -> None:
        fields = ("request_id", "tenant", "actor", "tool", "database", "outcome", "rows")
        span = tracer.start_span(
            known_method(record.method),
            context=extract(_trace_context(call)),
            kind=SpanKind.SERVER,
            attributes={f"gatepost.{name}": value for name in fields if (value := getattr(record, name)) is not None},
            start_time=int(call.started * 1e9),
        )
        span.set_status(StatusCode.OK if record.outcome in _NOT_ERRORS else StatusCode.ERROR)
        span.end()

    try:
        yield trace_call
    finally:
        provider.shutdown()


def _trace_context(call: Call) -> dict[str, str]:
    """MCP carries it in `_meta`, which is nearer to the caller than a header that a proxy may have set."""
    for carrier in (call.params.get("_meta"), call.headers):
        if isinstance(carrier, Mapping) and isinstance(parent := carrier.get("traceparent"), str):
            return {"traceparent": parent}
    return {}
