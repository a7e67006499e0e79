"""How values are shown."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from app.console.next_steps import NEXT_STEPS
from app.core.audit import SUCCESSES
from app.core.text import as_text, visible

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def relative(time: datetime) -> str:
    seconds = (time - datetime.now(UTC)).total_seconds()
    for unit, size in _UNITS:
        if abs(seconds) >= size:
            count = round(abs(seconds) / size)
            span = f"{count} {unit}{'s' * (count != 1)}"
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "in under a minute" if seconds > 5 else "just now"


def milliseconds(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value / 1000:.1f} s" if value >= 1000 else f"{value:.{int(value < 100)}f} ms"


FILTERS: dict[str, Callable[[Any], object]] = {
    "relative": relative,
    "instant": lambda time: f"{time:%Y-%m-%d %H:%M:%S}",
    "milliseconds": milliseconds,
    "number": "{:,}".format,
    "visible": lambda text: visible(text, keep="\n\t"),
    "advised": lambda failure: failure.advised(NEXT_STEPS),
    "as_text": as_text,
    "tone": lambda outcome: "good" if outcome in SUCCESSES else "warn" if outcome == "approval_pending" else "bad",
}
