"""How long a model takes, and whether our measurement of it can be believed."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from flash_eval_pipeline.core.contract.operations import BaselineUsage
from flash_eval_pipeline.core.record import Record, exact
from flash_eval_pipeline.core.stats import percentile
from flash_eval_pipeline.parity.verdict.cost import Origin

_MOST_INFLATION = Fraction(1, 10)
# Below this, the operating system's scheduling alone would mark every fast local server.
_NOTICEABLE_MS = Fraction(5)


class Latency(Record):
    """One column of the latency table."""

    origin: Origin | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None
    counted: int | None = None  # answers that had a latency, of `answers`
    answers: int | None = None
    inflated: bool = False  # by our own load, by more than 10%


@dataclass(frozen=True)
class Timing:
    shown: Latency
    p95_ms: Fraction | None = None  # None where it is unknown, or not to be trusted


def measured_timing(origin: Origin, answers: Sequence[tuple[float | None, float | None]]) -> Timing | None:
    """From each answer's latency and the lag within it, provided that at least half have a latency."""
    known = [(latency, lag or 0.0) for latency, lag in answers if latency]  # no call takes no time
    if not known or 2 * len(known) < len(answers):
        return None
    seen = sorted(latency for latency, _ in known)
    without_lag = sorted(max(latency - lag, 0.0) for latency, lag in known)
    p50, p95 = percentile(seen, 50), percentile(seen, 95)
    inflated = any(
        measured - true > max(_MOST_INFLATION * true, _NOTICEABLE_MS)
        for measured, true in ((p50, percentile(without_lag, 50)), (p95, percentile(without_lag, 95)))
    )
    shown = Latency(
        origin=origin, p50_ms=float(p50), p95_ms=float(p95), counted=len(known), answers=len(answers), inflated=inflated
    )
    return Timing(shown, None if inflated else p95)


def declared_timing(declared: BaselineUsage) -> Timing | None:
    p50, p95 = declared.latency_p50_ms, declared.latency_p95_ms
    if p50 is None and p95 is None:
        return None
    return Timing(Latency(origin="contract", p50_ms=p50, p95_ms=p95), None if p95 is None else exact(p95))
