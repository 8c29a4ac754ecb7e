"""The charts of one operation."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from markupsafe import Markup

from flash_eval_pipeline.parity.records.trend import Trend
from flash_eval_pipeline.parity.results import Results
from flash_eval_pipeline.parity.verdict.findings import Finding, Side
from flash_eval_pipeline.parity.verdict.gates import Tally
from flash_eval_pipeline.reporting import charts, formats
from flash_eval_pipeline.reporting.charts import Axis, Estimate, Reference
from flash_eval_pipeline.reporting.plot import Tone

_GATE_TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "open": "warn", "unsure": "warn"}


@dataclass(frozen=True)
class Figures:
    results: Results
    trend: Trend

    @property
    def sides(self) -> list[Side]:
        """The challengers, then the baseline."""
        return [*(each.challenger for each in self.results.findings), self.results.findings[0].baseline]

    @property
    def is_no_worse(self) -> bool:
        return self.results.rules.gates.standard == "no_worse"

    @property
    def measure(self) -> str:
        return "Net regression" if self.is_no_worse else "Flagged share"

    @property
    def why_unknown(self) -> str:
        return "Unknown: the rulings are not all in." if self.is_no_worse else "Unknown: no call was answered."

    def flagged(self) -> Markup | None:
        return charts.estimates_chart(self._shares, self._share_axis, [self._gate])

    def cost(self) -> Markup | None:
        costs = [None if side.cost.per_call_usd is None else 1000 * side.cost.per_call_usd for side in self.sides]
        points = [(cost, share) for cost, share in zip(costs[:-1], self._shares, strict=False) if cost is not None]
        today = [] if costs[-1] is None else [Reference("baseline's cost", costs[-1])]
        axis = Axis("Cost per 1,000 calls", charts.dollars)
        return charts.scatter_chart(points, axis, self._share_axis, [self._gate], today)

    def latency(self) -> Markup | None:
        times = {side.key: self._latencies(side) for side in self.sides}
        return charts.distributions_chart(times, Axis("Milliseconds"), self.results.rules.baseline)

    def flagged_trend(self) -> Markup | None:
        lines = self._lines(
            lambda each: self._own_share(each).value,
            lambda each: self._share("", each.noise.rerun).value if each.noise else None,
        )
        return charts.trend_chart(lines, self._share_axis, [self._gate], self.results.rules.baseline)

    def latency_trend(self) -> Markup | None:
        lines = self._lines(lambda each: _trusted_p95(each.challenger), lambda each: _trusted_p95(each.baseline))
        return charts.trend_chart(lines, Axis("p95, milliseconds"), muted=self.results.rules.baseline)

    @cached_property
    def _shares(self) -> list[Estimate]:
        findings = self.results.findings
        floor = findings[0].noise
        return [
            *map(self._own_share, findings),
            self._share("noise floor", floor.rerun, "muted") if floor else Estimate("noise floor", None),
        ]

    @property
    def _gate(self) -> Reference:
        gates = self.results.rules.gates
        most = gates.max_net_regression or 0 if self.is_no_worse else gates.max_flagged_share
        return Reference(f"gate {formats.limit(most)}", most)

    @property
    def _share_axis(self) -> Axis:
        gate = self._gate.value
        return Axis(self.measure, lambda share: formats.percent_against(share, gate).replace(".0%", "%"))

    def _own_share(self, finding: Finding) -> Estimate:
        """A cascade's flagged share stands for its net regression, since every change counts as worse."""
        return self._share(finding.challenger.key, finding.tally, is_ruled=not finding.cascade)

    def _share(self, name: str, tally: Tally, tone: Tone | None = None, is_ruled: bool = True) -> Estimate:
        if not (self.is_no_worse and is_ruled):
            return Estimate(name, tally.flagged_share, tally.flagged_interval, tone or _GATE_TONES[tally.share_gate])
        net = tally.no_worse
        if net is None or net.estimate is None:
            return Estimate(name, None)
        return Estimate(name, net.estimate, net.interval, tone or _GATE_TONES[net.gate])

    def _latencies(self, side: Side) -> list[float]:
        """The times from which the record's p50 and p95 were taken."""
        if side.latency.origin == "stored fields":
            return [each.latency_ms for each in self.results.golden.samples if each.latency_ms is not None]
        answers = (
            (each for each, _ in self.results.answers(side.key) if each.output is not None)
            if side.latency.origin == "calls"
            else ()
        )
        return [each.latency_ms for each in answers if each.latency_ms is not None]

    def _lines(
        self, of_challenger: Callable[[Finding], float | None], of_baseline: Callable[[Finding], float | None]
    ) -> dict[str, dict[date, float]]:
        lines: dict[str, dict[date, float]] = {}
        for key, findings in self.trend.findings.items():
            for day, finding in findings.items():
                for name, value in ((key, of_challenger(finding)), (finding.baseline.key, of_baseline(finding))):
                    if value is not None:
                        lines.setdefault(name, {})[day] = value
        return lines


def _trusted_p95(side: Side) -> float | None:
    return None if side.latency.inflated else side.latency.p95_ms
