"""Each actor's chats. They are files, so that a reply after a restart still knows its mode and workspace."""

import hashlib
import secrets
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from app.core.errors import not_found

Mode = Literal["agent", "plan", "ask"]

_LISTED = 100


class Chat(BaseModel):
    session_id: str | None = None
    mode: Mode
    workspace: Path
    model: str
    prompt: str
    """How it began."""
    updated_at: datetime | None = None


class Chats:
    def __init__(self, actors_folder: Path) -> None:
        self._folder = actors_folder / "chats"

    def get(self, session_id: str) -> Chat:
        try:
            return Chat.model_validate_json(self._path(session_id).read_bytes())
        except FileNotFoundError:
            # cursor-agent would silently start a new chat, in a mode that nobody chose.
            raise not_found("chat of yours with the id", session_id, "cursor_sessions lists them.") from None

    def save(self, session_id: str, chat: Chat) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        saved = chat.model_copy(update={"session_id": session_id, "updated_at": datetime.now().astimezone()})
        draft = self._folder / f"{secrets.token_hex(8)}.draft"
        draft.write_text(saved.model_dump_json(), "utf-8")
        draft.replace(self._path(session_id))

    def latest(self) -> list[Chat]:
        paths = sorted(self._folder.glob("*.json"), key=lambda path: path.stat().st_mtime, reverse=True)
        return [Chat.model_validate_json(path.read_bytes()) for path in paths[:_LISTED]]

    def _path(self, session_id: str) -> Path:
        return self._folder / f"{hashlib.sha256(session_id.encode()).hexdigest()}.json"
