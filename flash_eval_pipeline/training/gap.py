"""How much of the gap between the base model and the ceiling a trained arm closes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from flash_eval_pipeline.core.stats import Interval

Points = Mapping[str, float]  # by prompt, against the ceiling: 1 for a win, 0.5 for a tie, 0 for a loss

_EVEN = 0.5
_OUTCOMES = np.array(list(product((0, _EVEN, 1), repeat=3)))
_PRIOR_PROMPTS = 1.5
_DRAWS = 4000


@dataclass(frozen=True)
class Share:
    prompts: int
    value: float | None  # None where the base model is not clearly behind, so that there is no gap to divide by
    interval: Interval | None


def share_of_gap(base: Points, before: Points, after: Points) -> Share:
    """(after - before) / (0.5 - base) in win rates, over the prompts that were judged for all three.

    The interval is a Bayesian bootstrap over prompts. Its small prior keeps arms that lose every time from an
    interval of no width.
    """
    seen = Counter((base[id], before[id], after[id]) for id in base if id in before and id in after)
    counts = np.array([seen[tuple(outcome)] for outcome in _OUTCOMES], dtype=float)
    if not (prompts := seen.total()):
        return Share(0, None, None)
    possible = _OUTCOMES[:, 0] == _OUTCOMES[:, 1] if before == base else np.full(len(_OUTCOMES), True)
    weights = counts[possible] + _PRIOR_PROMPTS / possible.sum()
    base_rates, rates_before, rates_after = (
        np.random.RandomState(0).dirichlet(weights, _DRAWS) @ _OUTCOMES[possible]
    ).T
    if np.quantile(base_rates, 0.975) >= _EVEN:
        return Share(prompts, None, None)
    low, high = np.quantile((rates_after - rates_before) / (_EVEN - base_rates), [0.025, 0.975])
    base_rate, rate_before, rate_after = counts @ _OUTCOMES / prompts
    value = float((rate_after - rate_before) / (_EVEN - base_rate))
    return Share(prompts, value, (min(float(low), value), max(float(high), value)))
