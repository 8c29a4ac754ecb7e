"""The decision table. The first row that matches wins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from flash_eval_pipeline.core.contract.operations import Gates
from flash_eval_pipeline.core.record import exact
from flash_eval_pipeline.parity.tables import Decision
from flash_eval_pipeline.parity.verdict.gates import Tally
from flash_eval_pipeline.reporting.formats import count, limit, percent, percent_against, percent_range, usd


@dataclass(frozen=True)
class Economics:
    """What swapping does to cost and latency, for all traffic or for one slice of it."""

    saving: Fraction | None  # as a share of the baseline's cost
    latency_increase: Fraction | None  # of p95, as a share of the baseline's
    annual_savings_usd: float | None = None
    unknowns: Sequence[str] = ()  # why saving or latency is None, and what to supply


@dataclass(frozen=True)
class Evidence:
    overall: Tally
    economics: Economics
    slices: Mapping[str, Tally] = field(default_factory=dict)
    slice_economics: Mapping[str, Economics] = field(default_factory=dict)
    baseline_rerun: Tally | None = None


@dataclass(frozen=True)
class Ruling:
    decision: Decision | None
    why: str  # a few words, for a table
    reasons: list[str]


def decide(evidence: Evidence, gates: Gates) -> Ruling:
    if undecided := _undecided(evidence, gates):
        return undecided
    overall, economics, saving = evidence.overall, evidence.economics, evidence.economics.saving
    if saving is not None and saving < exact(gates.min_savings):
        why = "costs more" if saving < 0 else "saves too little"
        return Ruling("STAY", why, [_saving(economics, gates), *_quality(overall, gates)])
    if overall.state == "fail":
        return _on_slices(evidence, gates)
    reasons = [*_quality(overall, gates), *_economics(economics, gates)]
    if _too_slow(economics, gates):
        return Ruling("CONDITIONAL", "slower: batch work only", reasons)
    figures = {"cost": saving, "latency": economics.latency_increase}
    if unknown := [name for name, value in figures.items() if value is None]:
        return Ruling("CONDITIONAL", f"{' and '.join(unknown)} unknown", reasons)
    return Ruling("SWAP", "all gates hold", reasons)


def passing_slices(slices: Mapping[str, Tally], gates: Gates) -> list[str]:
    return [name for name, part in slices.items() if part.samples >= gates.min_samples and part.state == "pass"]


def _undecided(evidence: Evidence, gates: Gates) -> Ruling | None:
    overall, rerun = evidence.overall, evidence.baseline_rerun
    if overall.samples < gates.min_samples:
        reason = (
            f"The golden set has {count(overall.samples, 'usable sample')}; a decision needs {gates.min_samples:,}."
        )
        return Ruling(None, "too few samples", [reason])
    if overall.state == "open":
        return Ruling(None, "unanswered calls", [_could_turn(overall, "the gates")])
    if gates.require_stable_baseline and not (rerun and rerun.state == "pass"):
        fails = rerun and rerun.state == "fail"
        what = "fails the gates against its own stored answers" if fails else "has too many unanswered calls"
        return Ruling(
            None, "unstable baseline", [f"The baseline's rerun {what}, and `require_stable_baseline` is set."]
        )
    if gates.require_settled and overall.state == "pass" and not overall.settled:
        return Ruling(None, "pass not settled", [*_quality(overall, gates), _unsettled(overall)])
    return None


def _on_slices(evidence: Evidence, gates: Gates) -> Ruling:
    """A gate fails overall; a declared slice may still pass."""
    reasons, slices = _quality(evidence.overall, gates), evidence.slices
    passing = passing_slices(slices, gates)
    if sure := [name for name in passing if slices[name].settled or not gates.require_settled]:
        for name in sure:
            reasons += [
                f"Both gates hold on the declared slice '{name}' ({slices[name].flagged:,} of "
                f"{slices[name].answered:,} flagged): swap for that slice only.",
                f"On '{name}' alone: {' '.join(_economics(evidence.slice_economics[name], gates))}",
            ]
        limited = [name + _drawback(evidence.slice_economics[name], gates) for name in sure]
        return Ruling("CONDITIONAL", f"only for {', '.join(limited)}", reasons)
    if passing:
        reasons.append(f"The gates hold on the slice '{passing[0]}'. {_unsettled(slices[passing[0]])}")
        return Ruling(None, "slice not settled", reasons)
    for name, part in slices.items():
        if part.samples >= gates.min_samples and part.state == "open":
            return Ruling(None, "unanswered calls", [*reasons, _could_turn(part, f"the slice '{name}'")])
    why = "too many flagged" if evidence.overall.share_gate == "fail" else "mean score too low"
    return Ruling("STAY", why, reasons + ["No declared slice passes."] * bool(slices))


def _drawback(economics: Economics, gates: Gates) -> str:
    if economics.saving is not None and economics.saving < exact(gates.min_savings):
        return " (saves too little there)"
    return " (batch work only)" if _too_slow(economics, gates) else ""


def _too_slow(economics: Economics, gates: Gates) -> bool:
    increase = economics.latency_increase
    return increase is not None and increase > exact(gates.max_latency_increase)


def _quality(tally: Tally, gates: Gates) -> list[str]:
    share = percent_against(tally.flagged_share or 0.0, gates.max_flagged_share)
    over = tally.flagged > exact(gates.max_flagged_share) * tally.answered
    reasons = [
        f"{tally.flagged:,} of {count(tally.answered, 'answer')} ({share}) differ from the baseline's enough to be "
        f"flagged, {'over' if over else 'within'} the {limit(gates.max_flagged_share)} allowed."
    ]
    if tally.unusable:
        reasons.append(f"Of those, {tally.unusable:,} could not be used at all: refused, cut off or unreadable.")
    if gates.max_mean_drop is not None and tally.mean_delta is not None:
        reasons.append(
            f"The mean score is {abs(tally.mean_delta):.2f} points below the baseline's; "
            f"the limit is {gates.max_mean_drop:g}."
        )
    if tally.unanswered:
        reasons.append(f"The {count(tally.unanswered, 'unanswered call')} cannot turn this either way.")
    return reasons


def _economics(economics: Economics, gates: Gates) -> list[str]:
    reasons = [] if economics.saving is None else [_saving(economics, gates)]
    if economics.latency_increase is not None:
        increase, most = float(economics.latency_increase), gates.max_latency_increase
        if _too_slow(economics, gates):
            reasons.append(
                f"p95 latency is up {percent_against(increase, most)}, over the {limit(most)} allowed: "
                "swap for batch work only."
            )
        elif increase > 0:
            reasons.append(f"p95 latency is up {percent_against(increase, most)}, within the {limit(most)} allowed.")
        else:
            reasons.append(f"p95 latency is down {percent(-increase)}." if increase else "p95 latency is the same.")
    return [*reasons, *economics.unknowns]


def _saving(economics: Economics, gates: Gates) -> str:
    share, least, dollars = float(economics.saving or 0), gates.min_savings, economics.annual_savings_usd
    effect = f"costs {percent(-share)} more" if share < 0 else f"saves {percent_against(share, least)}"
    amount = "" if dollars is None else f" ({usd(abs(dollars))})"
    return f"Over the coming 365 days the swap {effect}{amount}; a saving of {limit(least)} is required."


def _could_turn(tally: Tally, what: str) -> str:
    return (
        f"{tally.unanswered:,} of {count(tally.samples, 'call')} went unanswered, enough to turn {what} either way. "
        "Mend the cause and run again; stored answers are not paid for twice."
    )


def _unsettled(tally: Tally) -> str:
    more = f" About {tally.samples_needed:,} samples would settle it." if tally.samples_needed else ""
    interval = percent_range(tally.flagged_interval)
    return f"The pass is not settled (95% interval {interval}), and `require_settled` is set.{more}"
