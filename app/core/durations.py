"""Durations as people type them."""

import re
from datetime import timedelta

from app.core.errors import invalid

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}


def parse_duration(text: str) -> timedelta:
    # No capital M, which many tools take for months.
    match = re.fullmatch(r"([0-9]{1,9}) *([smhdwySHDWY])", text.strip())
    if not match or not 0 < (seconds := int(match[1]) * _SECONDS[match[2].lower()]) <= 100 * _SECONDS["y"]:
        raise invalid(f"{text!r} is not a duration.", "Write it like 30s, 15m, 12h, 90d, 2w or 1y.")
    return timedelta(seconds=seconds)
