"""From several opinions on one pair to one, and how well two sets of opinions agree."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from flash_eval_pipeline.scorers.judge import Preference


@dataclass(frozen=True)
class Agreement:
    pairs: int
    agreed: int
    share: float
    kappa: float | None  # None where both always said the same one thing, which is no evidence


def majority(votes: Collection[Preference]) -> Preference | None:
    """What more than half say, else a tie. So of the judge's two orders, a model must win both."""
    if not votes:
        return None
    choice, voices = Counter(votes).most_common(1)[0]
    return choice if 2 * voices > len(votes) else "tie"


def agreement(opinions: Sequence[tuple[Preference, Preference]]) -> Agreement | None:
    """The share of pairs on which two parties agree, and Cohen's kappa."""
    if not opinions:
        return None
    total, agreed = len(opinions), sum(one == other for one, other in opinions)
    ones, others = Counter(one for one, _ in opinions), Counter(other for _, other in opinions)
    by_chance = sum(ones[choice] * others[choice] for choice in ones)
    kappa = (agreed * total - by_chance) / (total**2 - by_chance) if by_chance < total**2 else None
    return Agreement(total, agreed, agreed / total, kappa)
