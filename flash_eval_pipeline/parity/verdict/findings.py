"""One challenger's whole result on one operation. Markdown, HTML and JSON are views of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from fractions import Fraction
from typing import ClassVar

from flash_eval_pipeline.core.calls import Usage
from flash_eval_pipeline.core.contract.operations import BaselineUsage
from flash_eval_pipeline.core.prices import PriceSchedule
from flash_eval_pipeline.core.record import Record, exact
from flash_eval_pipeline.parity.golden.samples import GoldenSet, Sample
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.parity.slices import slice_members
from flash_eval_pipeline.parity.tables import Decision, Output, Score
from flash_eval_pipeline.parity.verdict import warnings
from flash_eval_pipeline.parity.verdict.cost import (
    Cost,
    Tokens,
    cost_of,
    declared_tokens,
    measured_tokens,
    year_of_one_call_a_day,
)
from flash_eval_pipeline.parity.verdict.decision import Economics, Evidence, decide, passing_slices
from flash_eval_pipeline.parity.verdict.diagnostics import Diagnostics, diagnose
from flash_eval_pipeline.parity.verdict.gates import NoiseFloor, Tally, noise_floor, tally
from flash_eval_pipeline.parity.verdict.latency import Latency, Timing, declared_timing, measured_timing


class Side(Record):
    """The baseline's or the challenger's column of the tables."""

    key: str
    cost: Cost
    latency: Latency
    diagnostics: Diagnostics


class Finding(Record):
    WORDING: ClassVar = ("why", "reasons", "warnings")  # a later release may word these otherwise

    decision: Decision | None
    why: str
    reasons: list[str]
    warnings: list[str]
    tally: Tally
    slices: dict[str, Tally]
    passing_slices: list[str]
    noise: NoiseFloor | None
    baseline: Side
    challenger: Side
    daily_volume: float | None
    saving_share: float | None
    annual_savings_usd: float | None


@dataclass(frozen=True)
class _Contender:
    side: Side
    scores: list[Score]
    daily_volume: float | None
    yearly_cost: Fraction | None  # of one call a day
    p95_ms: Fraction | None
    unknowns: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class _Traffic:
    """The golden set, or one slice of it, with all that was answered and scored there."""

    samples: Sequence[Sample]
    outputs: Sequence[Output]
    scores: Sequence[Score]
    daily_volume: float | None
    declared: BaselineUsage

    def narrowed(self, ids: set[str]) -> "_Traffic":
        return _Traffic(
            [sample for sample in self.samples if sample.input_id in ids],
            [output for output in self.outputs if output.input_id in ids],
            [score for score in self.scores if score.input_id in ids],
            self.daily_volume and self.daily_volume * len(ids) / len(self.samples),
            BaselineUsage(),  # means over all traffic say nothing about a slice
        )


def assess(
    golden: GoldenSet,
    outputs: Sequence[Output],
    scores: Sequence[Score],
    rules: Rules,
    prices: Mapping[str, PriceSchedule | None],
    run_date: date,
) -> list[Finding]:
    """A finding for each challenger."""
    volume = rules.daily_volume or golden.manifest.daily_volume
    whole = _Traffic(golden.samples, outputs, scores, volume, rules.baseline_usage)
    slices = {name: whole.narrowed(ids) for name, ids in slice_members(rules, golden.samples).items()}

    def contenders(traffic: _Traffic) -> dict[str, _Contender]:
        keys = (rules.baseline, *rules.challengers)
        return {key: _contender(key, traffic, rules, prices.get(key), run_date) for key in keys}

    overall, by_slice = contenders(whole), {name: contenders(part) for name, part in slices.items()}
    return [_finding(key, overall, by_slice, rules, golden.manifest.seed) for key in rules.challengers]


def _finding(
    key: str, overall: dict[str, _Contender], by_slice: dict[str, dict[str, _Contender]], rules: Rules, seed: int
) -> Finding:
    gates, baseline, challenger = rules.gates, overall[rules.baseline], overall[key]
    economics = _economics(baseline, challenger)
    evidence = Evidence(
        overall=tally(challenger.scores, gates, seed),
        economics=economics,
        slices={name: tally(part[key].scores, gates, seed) for name, part in by_slice.items()},
        slice_economics={name: _economics(part[rules.baseline], part[key]) for name, part in by_slice.items()},
        baseline_rerun=tally(baseline.scores, gates, seed) if baseline.scores else None,
    )
    rerun, collapses = evidence.baseline_rerun, warnings.collapsed_classes(challenger.side.diagnostics.confusion)
    return Finding(
        **vars(decide(evidence, gates)),
        warnings=baseline.warnings + challenger.warnings + collapses,
        tally=evidence.overall,
        slices=dict(evidence.slices),
        passing_slices=passing_slices(evidence.slices, gates),
        noise=noise_floor(rerun, baseline.scores, challenger.scores) if rerun else None,
        baseline=baseline.side,
        challenger=challenger.side,
        daily_volume=challenger.daily_volume,
        saving_share=None if economics.saving is None else float(economics.saving),
        annual_savings_usd=economics.annual_savings_usd,
    )


def _economics(baseline: _Contender, challenger: _Contender) -> Economics:
    before, after, volume = baseline.yearly_cost, challenger.yearly_cost, challenger.daily_volume
    slower = challenger.p95_ms / baseline.p95_ms - 1 if baseline.p95_ms and challenger.p95_ms else None
    unknowns = baseline.unknowns + challenger.unknowns
    if before is None or after is None:
        return Economics(None, slower, None, unknowns)
    # Nothing is saved on a baseline that is free, whatever the challenger costs.
    saving = 1 - after / before if before else Fraction(0)
    return Economics(saving, slower, None if volume is None else float((before - after) * exact(volume)), unknowns)


def _contender(key: str, traffic: _Traffic, rules: Rules, price: PriceSchedule | None, run_date: date) -> _Contender:
    outputs = [output for output in traffic.outputs if output.model == key]
    scores = [score for score in traffic.scores if score.model == key]
    tokens, timing = _measurements(outputs, traffic if key == rules.baseline else None)
    cost, diagnostics = cost_of(tokens, price, traffic.daily_volume, run_date), diagnose(scores, outputs)
    model = rules.models.get(key)
    asked = model.model if model and model.provider != "recorded" else None
    return _Contender(
        side=Side(key=key, cost=cost, latency=timing.shown, diagnostics=diagnostics),
        scores=scores,
        daily_volume=traffic.daily_volume,
        yearly_cost=year_of_one_call_a_day(tokens, price, run_date),
        p95_ms=timing.p95_ms,
        unknowns=warnings.what_to_supply(key, key == rules.baseline, price, cost, timing.shown),
        warnings=[
            *warnings.served_differently(key, asked, diagnostics.served),
            *warnings.doubtful_price(key, price),
            *warnings.price_changes(key, price),
            *warnings.inflated_latency(key, timing.shown),
        ],
    )


def _measurements(outputs: Sequence[Output], production: _Traffic | None) -> tuple[Tokens | None, Timing]:
    """From a model's answers. For the baseline, `production` stands in where those do not tell."""
    answers = [output for output in outputs if output.output is not None]
    if production and 2 * len(answers) < len(outputs):
        answers = []  # too little of its rerun came back to stand for the whole set
    tokens = measured_tokens("calls", [answer.usage for answer in answers])
    timing = measured_timing("calls", [(answer.latency_ms, answer.lag_ms) for answer in answers])
    if production:
        stored_timing = measured_timing("stored fields", [(each.latency_ms, None) for each in production.samples])
        stored_tokens = measured_tokens("stored fields", [_stored_usage(each) for each in production.samples])
        tokens = tokens or stored_tokens or declared_tokens(production.declared)
        timing = timing or stored_timing or declared_timing(production.declared)
    return tokens, timing or Timing(Latency())


def _stored_usage(sample: Sample) -> Usage | None:
    if sample.input_tokens is None or sample.output_tokens is None:
        return None
    return Usage(sample.input_tokens, sample.output_tokens)
