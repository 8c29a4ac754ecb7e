"""How often one model's answers differ in each field, tool or tag."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from flash_eval_pipeline.parity.tables import Score
from flash_eval_pipeline.scorers.comparison import Difference


@dataclass(frozen=True)
class DifferenceCount:
    name: str
    samples: int
    example_id: str
    example: Difference


def count_differences(scores: Iterable[Score]) -> list[DifferenceCount]:
    """Commonest first. A sample counts once for a name, however many of a list's items differ there."""
    samples: Counter[str] = Counter()
    first: dict[str, Score] = {}
    for score in scores:
        for name in set(score.differs_in):
            samples[name] += 1
            first.setdefault(name, score)
    return [
        DifferenceCount(name, samples[name], first[name].input_id, _example(first[name], name))
        for name in sorted(samples, key=lambda name: (-samples[name], name))
    ]


def _example(score: Score, name: str) -> Difference:
    place = score.differs_in.index(name)
    return Difference(name, score.stored_values[place], score.answer_values[place])
