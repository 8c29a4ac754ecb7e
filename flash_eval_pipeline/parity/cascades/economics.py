"""A cascade's cost and latency, with every call counted: a sample that goes on to the baseline pays for both."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import fsum

from flash_eval_pipeline.core.record import exact
from flash_eval_pipeline.parity.cascades.baseline import BaselineCalls, share_of
from flash_eval_pipeline.parity.cascades.bench import Bench
from flash_eval_pipeline.parity.cascades.tables import Route
from flash_eval_pipeline.parity.verdict.cost import Cost
from flash_eval_pipeline.parity.verdict.decision import Economics
from flash_eval_pipeline.parity.verdict.latency import Latency, Timing, latency_increase, measured_timing
from flash_eval_pipeline.parity.verdict.measures import ModelMeasures


@dataclass(frozen=True)
class Bill:
    bench: Bench
    models: Sequence[str]
    routes: Sequence[Route]  # of the certifying part

    @cached_property
    def baseline(self) -> ModelMeasures:
        """On the same samples as the cascade, unless its figures were declared for all traffic."""
        key = self.bench.whole.rules.baseline
        whole, part = self.bench.whole.measures[key], self._measures[key]
        costs = part if part.cost.origin == whole.cost.origin else whole
        timing = part.timing if part.timing.shown.origin == whole.timing.shown.origin else whole.timing
        return ModelMeasures(self._at_full_volume(costs.cost, costs.yearly_cost), timing, costs.yearly_cost, [])

    def saving(self, spared: float) -> Fraction | None:
        """As a share of the baseline's cost, where that share of it is no longer paid."""
        cheap, dear = [self._measures[key].yearly_cost for key in self.models], self.baseline.yearly_cost
        if dear is None or None in cheap:
            return None
        return exact(spared) - sum(filter(None, cheap), Fraction(0)) / dear if dear else Fraction(0)

    def spared_by(self, moved: Collection[str]) -> float:
        return share_of(self._calls.cost, moved, self._answered)

    def economics(self) -> Economics:
        whole, saving = self.bench.whole, self.saving(self.spared_by(self._moved))
        dear, volume = self.baseline.yearly_cost, whole.daily_volume
        gate = whole.rules.gates.max_latency_increase
        slower, unknowns = latency_increase(self.baseline.timing, self.timing, gate), whole.missing_costs(*self.models)
        if slower is None and gate is not None:
            # Errors too small to mark any one model can add up to more than the gate can bear.
            unknowns += whole.missing_latencies(*self.models) or [
                f"The latency of '{self.bench.key}' is unknown: this machine's load or a time-out could turn its gate. "
                "Lower its models' `concurrency` or raise their `timeout_s`, and run on a new date."
            ]
        return Economics(
            saving,
            slower,
            None if saving is None or dear is None or volume is None else float(saving * dear * exact(volume)),
            unknowns,
            self.timing.shown.cut_short,
        )

    def cost(self) -> Cost:
        given = self._total("mean_input_tokens", self._calls.input_tokens)
        produced = self._total("mean_output_tokens", self._calls.output_tokens)
        per_call = self._total("per_call_usd", self._calls.cost)
        tokens = None if given is None or produced is None else given + produced
        cost = Cost(
            origin="calls" if tokens else None,
            mean_input_tokens=given,
            mean_output_tokens=produced,
            per_call_usd=per_call,
            per_1000_tokens_usd=1000 * per_call / tokens if tokens and per_call is not None else None,
        )
        saving, dear = self.saving(self.spared_by(self._moved)), self.baseline.yearly_cost
        return self._at_full_volume(cost, None if saving is None or dear is None else (1 - saving) * dear)

    @cached_property
    def timing(self) -> Timing:
        times, attempts, baseline = [], [], self.bench.whole.rules.baseline
        for route in self.routes:
            keys = [*self.models, *[baseline] * (route.answered_by == baseline)]
            calls = [output for key in keys if (output := self.bench.outputs.get((key, route.input_id)))]
            attempts += calls
            if route.answered_by:
                times.append((route.latency_ms, fsum(each.lag_ms or 0 for each in calls)))
        timeouts = [each.timeout_ms for each in attempts if each.timeout_ms for _ in range(each.timeouts)]
        timing = measured_timing("calls", times, timeouts, sum((each.attempts or 1) - 1 for each in attempts))
        # Without the baseline's time only the moved calls have one, and they are the quick ones.
        needs_baseline = len(self._moved) < len(self._answered)
        is_known = self.baseline.timing.shown.p95_ms is not None or not needs_baseline
        return timing if timing and is_known else Timing(Latency())

    def _total(self, figure: str, weights: Mapping[str, float]) -> float | None:
        """The cheap models' whole figure, and the part of the baseline's that is still paid."""
        cheap = [getattr(self._measures[key].cost, figure) for key in self.models]
        dear = getattr(self.baseline.cost, figure)
        if dear is None or None in cheap:
            return None
        return float(sum(map(exact, cheap)) + exact(dear) * (1 - exact(share_of(weights, self._moved, self._answered))))

    def _at_full_volume(self, cost: Cost, yearly: Fraction | None) -> Cost:
        """The certifying part stands for all the traffic."""
        volume, per_call = self.bench.whole.daily_volume, cost.per_call_usd
        return cost.model_copy(
            update={
                "per_day_usd": None if volume is None or per_call is None else per_call * volume,
                "coming_year_usd": None if volume is None or yearly is None else float(yearly * exact(volume)),
            }
        )

    @cached_property
    def _measures(self) -> dict[str, ModelMeasures]:
        return self.bench.whole.narrowed(set(self._answered)).measures

    @cached_property
    def _calls(self) -> BaselineCalls:
        return BaselineCalls.of(self.bench, self.bench.golden.samples)

    @cached_property
    def _answered(self) -> list[str]:
        return [route.input_id for route in self.routes if route.answered_by]

    @cached_property
    def _moved(self) -> list[str]:
        return [route.input_id for route in self.routes if route.moved]
