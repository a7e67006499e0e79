"""What `gatepost doctor` reports."""

from dataclasses import dataclass
from typing import Literal, Self

from app.core.errors import Failure


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warning", "problem"]
    subject: str
    message: str
    fix: str | None = None

    @classmethod
    def of(cls, subject: str, failure: Failure) -> Self:
        return cls("problem", subject, failure.message, failure.hint)
