"""A cascade's finding. Its figures are of the certifying part, and the usual decision table decides."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from flash_eval_pipeline.core.contract.operations import Gates
from flash_eval_pipeline.parity.cascades import wording
from flash_eval_pipeline.parity.cascades.answers import cascade_answers
from flash_eval_pipeline.parity.cascades.bench import Bench
from flash_eval_pipeline.parity.cascades.economics import Bill
from flash_eval_pipeline.parity.cascades.figures import CascadeFigures, CurvePoint, PolicyFacts
from flash_eval_pipeline.parity.cascades.sizing import cascade_gates, too_few
from flash_eval_pipeline.parity.cascades.tables import PolicyRow, Route
from flash_eval_pipeline.parity.tables import Decision
from flash_eval_pipeline.parity.verdict.cost import Cost
from flash_eval_pipeline.parity.verdict.decision import Economics, Evidence, decide, is_conditional
from flash_eval_pipeline.parity.verdict.diagnostics import diagnose
from flash_eval_pipeline.parity.verdict.findings import Finding, Side, model_warnings, uncovered_share
from flash_eval_pipeline.parity.verdict.gates import NoiseFloor, Tally, tally
from flash_eval_pipeline.parity.verdict.latency import Latency
from flash_eval_pipeline.scorers.cascade.certifying import allowance, grouped_interval, rungs
from flash_eval_pipeline.scorers.cascade.policy import Policy
from flash_eval_pipeline.scorers.cascade.splitting import design_effect


def cascade_finding(bench: Bench, row: PolicyRow, routes: Sequence[Route]) -> Finding:
    whole, policy, seed = bench.whole, row.frozen, bench.golden.manifest.seed
    gates, baseline = cascade_gates(whole.rules.gates), whole.rules.baseline
    models = policy.ranker.models if policy else bench.first
    answers = cascade_answers(routes, models, whole.samples, whole.outputs, whole.scores)
    outputs, scores = [each[0] for each in answers], [each[1] for each in answers]
    counted, bill = _by_groups(tally(scores, gates, seed), bench, routes, gates), Bill(bench, models, routes)
    economics = bill.economics() if policy else Economics(None, None)
    figures = CascadeFigures(gate=gates.max_flagged_share)
    rerun = tally(again, gates, seed) if (again := whole.scores_of(baseline)) else None
    decision: Decision | None = None
    if policy is None:
        counted, why = _untested(counted), str(row.obstacle)
        reasons = [too_few(bench.parts, gates) or wording.awaits_answers(models)]
    else:
        figures = _figures(figures, bill, policy, str(row.file), counted)
        uncovered = uncovered_share(bench.golden, whole.rules)
        evidence = Evidence(counted, economics, baseline_rerun=rerun, uncovered=uncovered)
        decision, why, reasons = _decided(evidence, figures, gates, baseline)
    return Finding(
        decision=decision,
        why=why,
        reasons=reasons,
        warnings=[*model_warnings(whole, *models, baseline), *(wording.warnings(whole, figures) if policy else [])],
        tally=counted,
        slices={},
        passing_slices=[],
        noise=_unpaired(rerun) if rerun else None,
        baseline=Side(
            key=baseline,
            cost=bill.baseline.cost,
            latency=bill.baseline.timing.shown,
            diagnostics=diagnose(whole.scores_of(baseline), whole.outputs_of(baseline)),
        ),
        challenger=Side(
            key=bench.key,
            cost=bill.cost() if policy else Cost(),
            latency=bill.timing.shown if policy else Latency(),
            diagnostics=diagnose(scores, outputs),
        ),
        daily_volume=whole.daily_volume,
        saving_share=None if economics.saving is None else float(economics.saving),
        annual_savings_usd=economics.annual_savings_usd,
        needs_a_person=is_conditional(economics, gates),
        cascade=figures,
    )


def _untested(counted: Tally) -> Tally:
    """Without a policy nothing is moved, and a flagged share of 0% would read as a pass."""
    counts = counted.model_dump(include={"samples", "scored", "unusable", "unanswered", "flagged"})
    return Tally(**counts, share_gate="open", mean_gate=None)


def _unpaired(rerun: Tally) -> NoiseFloor:
    """A paired test would flatter a cascade, since the calls that the baseline answers count as unflagged."""
    return NoiseFloor(rerun=rerun, pairs=0, only_challenger=0, only_baseline=0, difference=None, p_value=None)


def _decided(
    evidence: Evidence, figures: CascadeFigures, gates: Gates, baseline: str
) -> tuple[Decision | None, str, list[str]]:
    assert figures.policy
    if not figures.policy.certificate.moved:
        return "STAY", "no traffic can be moved safely", wording.uncertified(figures, gates, baseline)
    concluded = decide(evidence, gates)
    is_advised = concluded.decision in ("SWAP", "CONDITIONAL")
    why = wording.moves(figures) if concluded.decision == "SWAP" else concluded.why
    reasons = [*wording.opening(figures, baseline, is_advised), *concluded.reasons]
    return concluded.decision, why, reasons + wording.closing(figures, evidence.overall, gates, concluded.decision)


def _by_groups(counted: Tally, bench: Bench, routes: Sequence[Route], gates: Gates) -> Tally:
    """With the wider interval that the certifying walk uses where samples are not independent."""
    groups = bench.parts.certifying
    sizes = Counter(groups[route.input_id] for route in routes if route.answered_by)
    if design_effect(sizes) == 1:
        return counted
    low, high = grouped_interval(Counter(groups[route.input_id] for route in routes if route.flagged), sizes)
    settled = not low <= gates.max_flagged_share < high
    return counted.model_copy(update={"flagged_interval": (low, high), "settled": settled, "samples_needed": None})


def _figures(figures: CascadeFigures, bill: Bill, policy: Policy, file: str, counted: Tally) -> CascadeFigures:
    bench, routes, models = bill.bench, bill.routes, policy.ranker.models
    moved = sum(route.moved for route in routes)
    waits = [
        [bench.outputs[key, route.input_id].latency_ms or 0 for key in models] for route in routes if not route.moved
    ]
    known_waits = [max(each) for each in waits if all(each)]
    at_random = _at_random(bench, routes, models[0], figures.gate)
    random_saving = replace(bill, models=models[:1]).saving(at_random)
    return CascadeFigures(
        gate=figures.gate,
        policy=PolicyFacts(
            **policy.model_dump(include={"fitted_on", "fitting_samples", "other_rows", "certificate"}),
            hash=policy.hash,
            file=file,
            models=models,
            certified_here=policy.certificate.answers_hash == bench.answers_hash(models),
        ),
        moved=moved,
        moved_share=moved / counted.answered if counted.answered else None,
        moved_flagged_share=counted.flagged / moved if moved else None,
        at_random_share=at_random,
        at_random_saving=None if random_saving is None else float(random_saving),
        waited_ms=median(known_waits) if known_waits else None,
        curve=_curve(bill, policy),
    )


def _at_random(bench: Bench, routes: Sequence[Route], key: str, gate: float) -> float:
    """The share whose expected flags the same test allows. An unusable answer goes to the baseline here too."""
    scores = [score for route in routes if (score := bench.scores[key, route.input_id]).outcome != "unanswered"]
    barred = {route.input_id for route in routes if route.policy_score is None and bench.whole.rules.words_are_judged}
    usable = [score for score in scores if score.outcome == "scored" and score.input_id not in barred]
    flagged = sum(bool(score.flagged) for score in usable)
    allowed = allowance(bench.parts.independent, gate) * len(scores)
    return (min(1, allowed / flagged) if flagged else 1) * len(usable) / max(len(scores), 1)


def _curve(bill: Bill, policy: Policy) -> list[CurvePoint]:
    scores = {route.input_id: route.policy_score for route in bill.routes}
    trials = [each for each in bill.bench.trials(policy.ranker.models, scores).values() if not each.unanswered]
    ranked = sorted(
        (name for name, score in scores.items() if score is not None), key=lambda name: -(scores[name] or 0)
    )
    points: dict[int, CurvePoint] = {}
    for rung in rungs(trials, policy.thresholds) if trials else ():
        is_chosen = rung.threshold == policy.threshold
        if rung.moved and (is_chosen or rung.moved not in points):
            saving = bill.saving(bill.spared_by(ranked[: rung.moved]))
            points[rung.moved] = CurvePoint(
                moved_share=rung.moved / len(trials),
                flagged_share=rung.flagged / len(trials),
                flagged_high=rung.interval[1],
                saving_share=None if saving is None else float(saving),
                is_chosen=is_chosen,
            )
    return list(points.values())
