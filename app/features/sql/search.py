"""Finding tables by what they are called and what is said about them."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from heapq import nlargest
from itertools import islice

from app.postgres.catalog.snapshot import Snapshot, normalize_name

_MAX_WORDS = 12
_SHORTLIST = 100


class Index:
    def __init__(self, snapshot: Snapshot) -> None:
        self._oids = list(snapshot)
        # One string for each table, since the garbage collector stops the process for as long as it takes over tuples.
        self._texts = [
            "\0".join(
                [
                    relation.name,
                    f"{relation.schema}.{relation.name}",
                    "".join(f" {normalize_name(attribute.name)} " for attribute in relation.attributes.values()),
                    " ".join(filter(None, [relation.comment, *(a.comment for a in relation.attributes.values())])),
                ]
            ).lower()
            for relation in snapshot.values()
        ]

    def search(self, query: str) -> list[int]:
        """Best first: a table's name outranks a column's, which outranks a comment. Shorter names win ties."""
        scores = [0] * len(self._texts)
        for word in re.findall(r"[\w.]+", query.lower())[:_MAX_WORDS]:
            stem = _stem(word)
            scores = [score + _score(text, word, stem) for score, text in zip(scores, self._texts, strict=True)]
        ranks = {at: self._texts[at].index("\0") - 100 * score for at, score in enumerate(scores) if score}
        return [self._oids[at] for at in sorted(ranks, key=ranks.__getitem__)]


def nearest(name: str, candidates: Collection[str], count: int = 3) -> list[str]:
    """The real names that `name` most likely meant, whatever their schema, case or quotes."""

    def bare(text: str) -> str:
        return normalize_name(text).rpartition(".")[2]

    by_bare = dict.fromkeys(bare(candidate) for candidate in candidates)
    wanted = bare(name)[:63]
    # difflib is too slow for thousands of names, so it sees only those that share the most pairs of letters.
    pairs = {wanted[at : at + 2] for at in range(len(wanted) - 1)}
    likely = nlargest(_SHORTLIST, by_bare, key=lambda each: sum(map(each.__contains__, pairs)) - len(each) / 10)
    close = get_close_matches(wanted, likely, count) or [each for each in by_bare if _stem(wanted) in each]
    found = (candidate for match in close for candidate in candidates if bare(candidate) == match)
    return list(islice(found, count))


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(ies|(?<=ss)es|(?<!s)s|y)$", "", word)


def _score(text: str, word: str, stem: str) -> int:
    if stem not in text:
        return 0
    name, qualified, columns, comments = text.split("\0")
    if word in {name, qualified}:
        return 100
    if stem in name:
        return 60 if stem == _stem(name) else 30
    if stem in columns:
        return 12 if f" {word} " in columns else 8
    return 5 if stem in qualified else 3 if stem in comments else 0
