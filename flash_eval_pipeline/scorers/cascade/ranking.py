"""The fitted score: the higher it is, the likelier a cheap answer is to match the baseline's."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from math import isqrt
from operator import mul

import numpy as np

from flash_eval_pipeline.core.record import Record, added
from flash_eval_pipeline.scorers.cascade.features import UNIT, CheapAnswer, Clues, checksum, clues, window, words
from flash_eval_pipeline.scorers.scorer import Scorer

_TIE_BREAKS = 1024


class WordWeights(Record):
    """Several linear predictions from the words of one text."""

    means: list[int]
    weights: dict[int, list[int]]  # a word's bucket to its weight in each prediction

    def predict(self, buckets: Collection[int]) -> list[int]:
        if not (known := self.weights.keys() & buckets):
            return self.means
        length = isqrt(10_000 * len(known))
        return [mean + 100 * total // length for mean, total in zip(self.means, self._table.sums(known), strict=True)]

    @cached_property
    def _table(self) -> "_Table":
        return _Table(self.weights)


class _Table:
    """The weights as one array of whole numbers, whose rows add up many times faster than lists do."""

    def __init__(self, weights: Mapping[int, list[int]]) -> None:
        self._places = {bucket: place for place, bucket in enumerate(weights)}
        self._rows = np.array(list(weights.values()), dtype=np.int64)

    def sums(self, buckets: Collection[int]) -> list[int]:
        totals: list[int] = self._rows[[self._places[bucket] for bucket in buckets]].sum(axis=0).tolist()
        return totals


class Ranker(Record):
    models: list[str]  # all are called at once; the first one's answer is the one that may be kept
    margins: tuple[int, int]  # the characters of fixed wording with which every request begins and ends
    claims: list[int]  # the baseline's commonest
    expected: WordWeights  # from the request: whether the baseline makes each of those claims
    easy_request: WordWeights  # from the request: whether the cheap answer goes unflagged
    easy_answer: WordWeights  # the same from the answer
    weights: list[int]  # of each of `signals`
    calls_only: bool = added(False)  # an agent's plain text gets no score, and so goes on to the baseline

    def score(self, text: str, answers: Sequence[CheapAnswer], scorer: Scorer) -> int:
        seen = window(text, self.margins)
        found = clues(words(seen), len(text), answers, scorer)
        ease = self.easy_request.predict(found.request_words) + self.easy_answer.predict(found.answer_words)
        return weighed(
            self.weights, signals(found, self.claims, self.expected.predict(found.request_words), ease), seen
        )


def signals(found: Clues, common: Sequence[int], expected: Sequence[int], ease: Sequence[int]) -> list[int]:
    """The figures that the score weighs. The last ones say which of the common claims the answer makes."""
    made = [claim in found.claims for claim in common]
    least_likely = min((chance for chance, is_made in zip(expected, made, strict=True) if is_made), default=0)
    likeliest_other = max((chance for chance, is_made in zip(expected, made, strict=True) if not is_made), default=0)
    unusual = UNIT - UNIT * sum(made) // len(found.claims) if found.claims else 0
    return [*found.figures, *ease, least_likely, likeliest_other, unusual, *(UNIT * is_made for is_made in made)]


def weighed(weights: Sequence[int], figures: Sequence[int], seen: str) -> int:
    """The text's checksum orders calls that score alike, so that a threshold can fall among them."""
    total: int = sum(map(mul, weights, figures))
    return total * _TIE_BREAKS + checksum(seen) % _TIE_BREAKS
