"""The CURSOR_* settings. No .env file is read: it could be the workspace's, which the agent can write."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from app.core.errors import invalid
from app.core.log import log


@dataclass(frozen=True)
class CursorSettings:
    max_concurrency: int
    allow_yolo: bool
    sandbox: str | None
    kill_grace_seconds: float
    state_dir: Path

    @classmethod
    def load(cls) -> Self:
        sandbox = _text("CURSOR_SANDBOX").lower() or None
        if sandbox not in {None, "enabled", "disabled"}:
            raise invalid("CURSOR_SANDBOX is not valid.", "Set it to enabled or disabled, or leave it out.")
        return cls(
            max_concurrency=_number("CURSOR_MAX_CONCURRENCY", default=3, most=64),
            allow_yolo=_text("CURSOR_ALLOW_YOLO") == "true",
            sandbox=sandbox,
            kill_grace_seconds=_number("CURSOR_KILL_GRACE_MS", default=5000, most=2**31 - 1) / 1000,
            state_dir=Path(_text("CURSOR_STATE_DIR") or platformdirs.user_state_path("gatepost-cursor")).resolve(),
        )


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _number(name: str, *, default: int, most: int) -> int:
    """As in cursor-mcp, a value that is out of range does not stop the server."""
    text = _text(name)
    if text.isdecimal() and 1 <= int(text) <= most:
        return int(text)
    if text:
        log.warning(f"{name} is not a whole number from 1 to {most}, so it is {default}.")
    return default
