"""Finding tables by what they are called and what is said about them."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nlargest
from typing import NamedTuple

from app.tenantdb.catalog import Relation, Snapshot, loosely

_MAX_WORDS = 12
_SHORTLIST = 100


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
            for relation in sorted(snapshot.relations.values(), key=lambda relation: len(relation.name))
        ]

    def search(self, query: str) -> list[Relation]:
        """Best first: a table's name outranks a column's, which outranks a comment. Shorter names win ties."""
        scores = [0] * len(self._texts)
        for word in re.findall(r"[\w.]+", query.lower())[:_MAX_WORDS]:
            stem = _stem(word)
            scores = [score + _score(text, word, stem) for score, text in zip(scores, self._texts, strict=True)]
        ranked = sorted((at for at, score in enumerate(scores) if score), key=scores.__getitem__, reverse=True)
        return [self._texts[at].relation for at in ranked]


def nearest(name: str, candidates: Iterable[str], count: int = 3) -> list[str]:
    """The real names that `name` most likely meant, whatever their schema, case or quotes."""

    def bare(text: str) -> str:
        return loosely(text).rpartition(".")[2]

    by_bare: dict[str, list[str]] = {}
    for candidate in candidates:
        by_bare.setdefault(bare(candidate), []).append(candidate)
    wanted = bare(name)[:63]
    # difflib is too slow for thousands of names, so it sees only those that share the most pairs of letters.
    pairs = {wanted[at : at + 2] for at in range(len(wanted) - 1)}
    likely = nlargest(_SHORTLIST, by_bare, key=lambda each: sum(map(each.__contains__, pairs)) - len(each) / 10)
    close = get_close_matches(wanted, likely, count) or [each for each in by_bare if _stem(wanted) in each]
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
