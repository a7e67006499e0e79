"""Finding tables by what they are called and what is said about them."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from app.tenantdb.catalog import Relation, Snapshot, loosely

_MAX_WORDS = 12


class _Text(NamedTuple):
    relation: Relation
    name: str
    qualified: str
    columns: str
    comments: str


class Index:
    def __init__(self, snapshot: Snapshot) -> None:
        self._texts = [
            _Text(
                relation,
                relation.name.lower(),
                f"{relation.schema}.{relation.name}".lower(),
                "".join(f" {loosely(attribute.name)} " for attribute in relation.attributes.values()),
                " ".join(filter(None, [relation.comment, *(a.comment for a in relation.attributes.values())])).lower(),
            )
            for relation in snapshot.relations.values()
        ]

    def search(self, query: str) -> list[Relation]:
        """Best first: a table's name outranks a column's, which outranks a comment."""
        words = [(word, _stem(word)) for word in re.findall(r"[\w.]+", query.lower())[:_MAX_WORDS]]
        scored = [(sum(_score(text, *word) for word in words), text) for text in self._texts]
        matches = sorted((pair for pair in scored if pair[0]), key=lambda pair: (-pair[0], len(pair[1].name)))
        return [text.relation for _, text in matches]


def nearest(name: str, candidates: Iterable[str], count: int = 3) -> list[str]:
    """The real names that `name` most likely meant, whatever their schema, case or quotes."""

    def bare(text: str) -> str:
        return loosely(text).rpartition(".")[2]

    by_bare: dict[str, list[str]] = {}
    for candidate in candidates:
        by_bare.setdefault(bare(candidate), []).append(candidate)
    wanted = bare(name)[:63]
    close = get_close_matches(wanted, by_bare, count) or [each for each in by_bare if _stem(wanted) in each]
    return [candidate for match in close for candidate in by_bare[match]][:count]


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(ies|(?<=ss)es|(?<!s)s|y)$", "", word)


def _score(text: _Text, word: str, stem: str) -> int:
    if word in {text.name, text.qualified}:
        return 100
    if stem in text.name:
        return 60 if stem == _stem(text.name) else 30
    if stem in text.columns:
        return 12 if f" {word} " in text.columns else 8
    return 5 if stem in text.qualified else 3 if stem in text.comments else 0
