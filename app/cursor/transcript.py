"""What cursor-agent's stream of events says about a run. Any field may be missing, null or of another type."""

from dataclasses import dataclass, field
from typing import Any

import orjson
from pydantic import BaseModel

from app.core.codec import Json

MAX_PATHS = 1000
_MAX_RESULT_BYTES = 500_000
_MAX_LABEL_CHARS = 200
_WRITING_TOOLS = frozenset({"edit", "write", "delete"})


class Report(BaseModel):
    result: str
    status: str
    is_error: bool
    session_id: str | None
    request_id: str | None
    model: str | None
    duration_ms: int | float | None
    tool_calls: int
    files_changed: list[str]
    files_proposed: list[str]
    noise_lines: int
    stderr: str | None
    notices: list[str] = []


@dataclass
class Transcript:
    session_id: str | None = None
    model: str | None = None
    last_message: str = ""
    tool_calls: int = 0
    noise_lines: int = 0
    written: dict[str, None] = field(default_factory=dict)
    proposed: dict[str, None] = field(default_factory=dict)
    outcome: Json | None = None

    def hear(self, line: bytes) -> str | None:
        """Returns what to report as progress, if anything."""
        try:
            event = orjson.loads(line)
        except ValueError:
            event = None
        if not isinstance(event, dict):
            self.noise_lines += bool(line.strip())
            return None
        self.session_id = _label(event.get("session_id")) or self.session_id
        match event:
            case {"type": "system", "subtype": "init"}:
                self.model = _label(event.get("model"))
                return f"Started with {self.model or 'the default model'}"
            case {"type": "thinking"}:
                return "Thinking"
            case {"type": "assistant", "message": {"content": list(parts)}}:
                texts = [part.get("text") for part in parts if isinstance(part, dict)]
                self.last_message = "".join(text for text in texts if isinstance(text, str)) or self.last_message
                return _label(self.last_message)
            case {"type": "tool_call", "tool_call": dict(tool_call)}:
                return self._hear_tool(tool_call, is_completed=event.get("subtype") == "completed")
            case {"type": "result"}:
                self.outcome = event
        return None

    def report(self, stderr: str) -> Report:
        outcome = self.outcome or {}
        text = outcome["result"] if isinstance(outcome.get("result"), str) else self.last_message
        status, duration = _label(outcome.get("subtype")) or "success", outcome.get("duration_ms")
        kept = text.encode()[:_MAX_RESULT_BYTES].decode(errors="ignore")
        return Report(
            result=kept,
            status=status,
            is_error=bool(outcome.get("is_error")) or status != "success",
            session_id=self.session_id,
            request_id=_label(outcome.get("request_id")),
            model=self.model,
            duration_ms=duration if isinstance(duration, int | float) else None,
            tool_calls=self.tool_calls,
            files_changed=list(self.written),
            files_proposed=list(self.proposed),
            noise_lines=self.noise_lines,
            stderr=stderr or None,
            notices=[f"The result is cut from {len(text):,} characters."] if kept != text else [],
        )

    def _hear_tool(self, tool_call: Json, *, is_completed: bool) -> str:
        self.tool_calls += is_completed
        key = next((key for key, value in tool_call.items() if isinstance(value, dict)), "tool")
        kind, call = key.removesuffix("ToolCall"), tool_call.get(key)
        success = _dig(call, "result", "success")
        path = _dig(success, "path") or _dig(call, "args", "path")
        paths = self.proposed if success is None else self.written
        if is_completed and kind in _WRITING_TOOLS and isinstance(path, str) and len(paths) <= MAX_PATHS:
            paths[path[:4096]] = None
        return f"{kind} {'finished' if is_completed else 'started'} {_label(path) or ''}"[:_MAX_LABEL_CHARS].strip()


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _label(value: object) -> str | None:
    return value[:_MAX_LABEL_CHARS] if isinstance(value, str) and value else None
