"""Calls, errors and latency over time."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from starlette.responses import Response

from app.console.console_request import ConsoleRequest, page
from app.manage import records

_LEADERS = 10


class Span(NamedTuple):
    title: str
    grain: records.Grain
    periods: int
    label: str

    def starts(self) -> list[datetime]:
        step, epoch = timedelta(**{f"{self.grain}s": 1}), datetime.fromtimestamp(0, UTC)
        latest = epoch + (datetime.now(UTC) - epoch) // step * step
        return [latest - step * back for back in reversed(range(self.periods))]


_SPANS = {
    "1h": Span("Hour", "minute", 60, "%H:%M"),
    "24h": Span("Day", "hour", 24, "%H:%M"),
    "7d": Span("Week", "day", 7, "%b %d"),
    "30d": Span("Month", "day", 30, "%b %d"),
}


async def _show(visit: ConsoleRequest) -> Response:
    span = _SPANS.get(visit.asked("span") or "", _SPANS["24h"])
    starts, only = span.starts(), (visit.asked("actor"), visit.asked("tool"))
    rows = await records.totals(visit.manager, visit.caller.tenant.name, span.grain, starts[0], *only)
    by_period = {row["period"]: row for row in rows}
    series = {
        measure: [
            (start.strftime(span.label), by_period[start][measure] if start in by_period else 0) for start in starts
        ]
        for measure in ("calls", "errors", "mean_ms")
    }
    return visit.render(
        "usage.html",
        spans=_SPANS,
        span=span,
        series=series,
        total=next(row for row in rows if row["period"] is row["actor"] is row["tool"] is None),
        leaders={key: [row for row in rows if row[key] is not None][:_LEADERS] for key in ("actor", "tool")},
    )


routes = [page("/usage", "admin", _show)]
