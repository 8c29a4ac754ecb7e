"""How many rows each round takes, and when a challenger has shown enough."""

from math import ceil
from typing import Literal

from flash_eval_pipeline.core.contract.operations import Gates
from flash_eval_pipeline.core.stats import clopper_pearson, tango
from flash_eval_pipeline.parity.verdict.gates import Tally

Outlook = Literal["pass", "fail", "unclear"]

_FIRST_ROUND = 30
_GROWTH = 1.5
_WRONG_STOPS = 0.10  # a bound in each direction; the rounds share it, since each look is another chance to err
_WIDEST_TAIL = 0.025


def round_sizes(rows: int) -> list[int]:
    """The number of rows used by the end of each round."""
    sizes = [min(_FIRST_ROUND, rows)]
    while sizes[-1] < rows:
        sizes.append(min(ceil(sizes[-1] * _GROWTH), rows))
    return sizes


def outlook(tally: Tally, gates: Gates, rounds: int) -> Outlook:
    """Whether the gate is clearly passed or failed, however the missing answers would turn out."""
    tail = min(_WRONG_STOPS / rounds, _WIDEST_TAIL)
    if gates.standard == "no_worse":
        if not (net := tally.no_worse):
            return "unclear"
        low = tango(net.worse, net.better + net.unknown, net.samples, tail)[0]
        high, most = tango(net.worse + net.unknown, net.better, net.samples, tail)[1], net.margin
    else:
        low = clopper_pearson(tally.flagged, tally.samples, tail)[0]
        high, most = clopper_pearson(tally.flagged + tally.unanswered, tally.samples, tail)[1], gates.max_flagged_share
    return "fail" if low > most else "pass" if high <= most and _mean_holds(tally, gates) else "unclear"


def _mean_holds(tally: Tally, gates: Gates) -> bool:
    if gates.max_mean_drop is None:
        return True
    lowest = tally.mean_interval[0] if tally.mean_interval else 0
    return tally.mean_gate == "pass" and 100 - lowest <= gates.max_mean_drop
