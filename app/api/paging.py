"""A listing, a page at a time. A page starts after a key, so a change meanwhile skips and repeats nothing."""

from typing import TypeVar

from pydantic import BaseModel, Field

from app.api.answers import Page
from app.core.codec import Json
from app.core.errors import missing
from app.core.names import fold
from app.core.spec import Spec

M = TypeVar("M", bound=BaseModel)


class Paging(Spec):
    after: str = ""
    """The `next` of the page before."""
    limit: int = Field(100, ge=1, le=1000)


def paged(model: type[M], rows: list[Json], key: str, query: Paging) -> Page[M]:
    rest = sorted((row for row in rows if row[key] > query.after), key=lambda row: row[key])
    shown = rest[: query.limit]
    following = shown[-1][key] if len(rest) > len(shown) else None
    return Page[model](items=[model.model_validate(row) for row in shown], next=following)  # type: ignore[valid-type]


def one(model: type[M], rows: list[Json], key: str, name: str) -> M:
    for row in rows:
        if row[key] == fold(name):
            return model.model_validate(row)
    raise missing(model.__name__.lower(), name)
