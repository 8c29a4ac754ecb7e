"""One challenger's whole result on one operation. Markdown, HTML and JSON are views of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from fractions import Fraction

from flash_eval_pipeline.core.calls import Usage
from flash_eval_pipeline.core.prices import PriceSchedule
from flash_eval_pipeline.core.record import Record, exact
from flash_eval_pipeline.parity.golden.samples import GoldenSet, Sample
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.parity.slices import slice_members
from flash_eval_pipeline.parity.tables import Decision, Output, Score
from flash_eval_pipeline.parity.verdict import warnings
from flash_eval_pipeline.parity.verdict.cost import (
    Cost,
    cost_of,
    declared_tokens,
    measured_tokens,
    year_of_one_call_a_day,
)
from flash_eval_pipeline.parity.verdict.decision import Evidence, decide, passing_slices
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
    yearly_cost: Fraction | None  # of one call a day
    p95_ms: Fraction | None
    unknowns: list[str]
    warnings: list[str]


def assess(
    golden: GoldenSet,
    outputs: Sequence[Output],
    scores: Sequence[Score],
    rules: Rules,
    prices: Mapping[str, PriceSchedule | None],
    run_date: date,
) -> list[Finding]:
    """A finding for each challenger."""
    outputs_of: dict[str, list[Output]] = defaultdict(list)
    scores_of: dict[str, list[Score]] = defaultdict(list)
    for output, score in zip(outputs, scores, strict=True):
        outputs_of[output.model].append(output)
        scores_of[score.model].append(score)
    volume = rules.daily_volume or golden.manifest.daily_volume
    baseline, *challengers = (
        _contender(key, golden.samples, outputs_of[key], scores_of[key], rules, prices.get(key), volume, run_date)
        for key in (rules.baseline, *rules.challengers)
    )
    members, seed = slice_members(rules, golden.samples), golden.manifest.seed
    return [_finding(baseline, challenger, members, rules, volume, seed) for challenger in challengers]


def _finding(
    baseline: _Contender,
    challenger: _Contender,
    members: Mapping[str, set[str]],
    rules: Rules,
    volume: float | None,
    seed: int,
) -> Finding:
    gates, before, after = rules.gates, baseline.yearly_cost, challenger.yearly_cost
    saved = None if before is None or after is None else before - after
    evidence = Evidence(
        overall=tally(challenger.scores, gates, seed),
        saving=None if saved is None else _share(saved, before),
        latency_increase=_increase(baseline.p95_ms, challenger.p95_ms),
        unknowns=baseline.unknowns + challenger.unknowns,
        slices={
            name: tally([score for score in challenger.scores if score.input_id in ids], gates, seed)
            for name, ids in members.items()
        },
        baseline_rerun=tally(baseline.scores, gates, seed) if baseline.scores else None,
    )
    ruling, rerun = decide(evidence, gates), evidence.baseline_rerun
    return Finding(
        **vars(ruling),
        warnings=baseline.warnings
        + challenger.warnings
        + warnings.collapsed_classes(challenger.side.diagnostics.confusion),
        tally=evidence.overall,
        slices=dict(evidence.slices),
        passing_slices=passing_slices(evidence.slices, gates),
        noise=noise_floor(rerun, baseline.scores, challenger.scores) if rerun else None,
        baseline=baseline.side,
        challenger=challenger.side,
        daily_volume=volume,
        saving_share=None if evidence.saving is None else float(evidence.saving),
        annual_savings_usd=None if saved is None or volume is None else float(saved * exact(volume)),
    )


def _share(saved: Fraction, cost: Fraction | None) -> Fraction:
    """Nothing is saved on a baseline that is free, whatever the challenger costs."""
    return saved / cost if cost else Fraction(0)


def _increase(before: Fraction | None, after: Fraction | None) -> Fraction | None:
    return after / before - 1 if before and after is not None else None


def _contender(
    key: str,
    samples: Sequence[Sample],
    outputs: Sequence[Output],
    scores: list[Score],
    rules: Rules,
    price: PriceSchedule | None,
    volume: float | None,
    run_date: date,
) -> _Contender:
    answers = [output for output in outputs if output.output is not None]
    if key == rules.baseline and 2 * len(answers) < len(outputs):
        answers = []  # too little of its rerun came back to stand for the whole set
    tokens = measured_tokens("calls", [answer.usage for answer in answers])
    timing = measured_timing("calls", [(answer.latency_ms, answer.lag_ms) for answer in answers])
    if is_baseline := key == rules.baseline:
        stored_timing = measured_timing("stored fields", [(sample.latency_ms, None) for sample in samples])
        stored_tokens = measured_tokens("stored fields", [_stored_usage(sample) for sample in samples])
        tokens = tokens or stored_tokens or declared_tokens(rules.baseline_usage)
        timing = timing or stored_timing or declared_timing(rules.baseline_usage)
    timing = timing or Timing(Latency())
    cost, diagnostics = cost_of(tokens, price, volume, run_date), diagnose(scores, outputs)
    model = rules.models.get(key)
    asked = model.model if model and model.provider != "recorded" else None
    return _Contender(
        side=Side(key=key, cost=cost, latency=timing.shown, diagnostics=diagnostics),
        scores=scores,
        yearly_cost=year_of_one_call_a_day(tokens, price, run_date),
        p95_ms=timing.p95_ms,
        unknowns=warnings.what_to_supply(key, is_baseline, price, cost, timing.shown),
        warnings=[
            *warnings.served_differently(key, asked, diagnostics.served),
            *warnings.doubtful_price(key, price),
            *warnings.price_changes(key, price),
            *warnings.inflated_latency(key, timing.shown),
        ],
    )


def _stored_usage(sample: Sample) -> Usage | None:
    if sample.input_tokens is None or sample.output_tokens is None:
        return None
    return Usage(sample.input_tokens, sample.output_tokens)
