"""What the record and the report both say of a cascade, and its chart."""

from markupsafe import Markup

from flash_eval_pipeline.core.hashing import short
from flash_eval_pipeline.parity.cascades.figures import CascadeFigures, CurvePoint
from flash_eval_pipeline.parity.cascades.wording import asked_first
from flash_eval_pipeline.parity.results import Results
from flash_eval_pipeline.parity.verdict.findings import Finding
from flash_eval_pipeline.reporting import charts
from flash_eval_pipeline.reporting.charts import Axis, Estimate, Reference
from flash_eval_pipeline.reporting.formats import UNKNOWN, change, count, limit, number, percent


def how(cascade: CascadeFigures, baseline: str) -> str:
    assert cascade.policy
    policy = cascade.policy
    others = f" and the stored answers of {count(policy.other_rows, 'other row')}" * bool(policy.other_rows)
    return (
        f"This is a cascade: every call goes to {asked_first(policy.models)} first, and a fixed rule then looks at the "
        f"request and at what came back. If the answer of {policy.models[0]} looks safe, the user gets it, and the "
        f"call has been moved. If not, {baseline} is asked too, and the user gets its answer. The rule was learned on "
        f"{policy.fitted_on} from {count(policy.fitting_samples, 'sample')}{others}, and tested on the remaining "
        f"{policy.certificate.samples:,}. It is frozen as policy {short(policy.hash)}, which later runs test again."
    )


def facts(finding: Finding) -> list[tuple[str, str]]:
    assert finding.cascade
    cascade, before, after = finding.cascade, finding.baseline.latency, finding.challenger.latency
    waited = UNKNOWN if cascade.waited_ms is None else f"{number(cascade.waited_ms, 0)} ms"
    return [
        ("Calls moved to the cheap model", percent(cascade.moved_share)),
        ("Answers that change, of all calls", percent(finding.tally.flagged_share)),
        *([("Answers that change, of the moved calls", percent(cascade.moved_flagged_share))] * bool(cascade.moved)),
        ("Saving, with every call paid for", percent(finding.saving_share)),
        *([("Usual extra wait of a call that is not moved", waited)] * (cascade.moved < finding.tally.answered)),
        ("Median latency", change(before.p50_ms, after.p50_ms)),
        ("p95 latency", UNKNOWN if before.cut_short or after.cut_short else change(before.p95_ms, after.p95_ms)),
        ("Calls that could be moved at random, with no rule", percent(cascade.at_random_share)),
        ("Saving from that", percent(cascade.at_random_saving)),
    ]


def promise(cascade: CascadeFigures, baseline: str) -> str:
    return (
        f"On traffic like the golden set, at most {limit(cascade.gate)} of all answers differ from what {baseline} "
        "would have said, by enough to be flagged. A rule that breaks this passes the test at most once in 40 tries."
    )


def limits(finding: Finding, results: Results) -> list[str]:
    assert finding.cascade
    rules = results.rules
    lines = [
        "The changes all fall on the moved calls, and may gather in one kind of input or user.",
        f"A changed answer may be better or worse. A call that {rules.baseline} answers counts as unchanged, even "
        "though it too can answer otherwise when asked again.",
        "The share moved and the saving are estimates. A baseline with fewer calls may also lose cache discounts.",
        "New kinds of traffic, or a provider's change to a model, end the guarantee. Keep the scheduled run on.",
    ]
    if not (rules.cascades[finding.challenger.key].prompt or results.golden.samples[0].request):
        lines.append(
            "The rule has seen the input text alone. If production wraps that in a prompt, give the operation its "
            "`prompt` and run again before serving."
        )
    return lines


def about_the_curve(cascade: CascadeFigures) -> str:
    return (
        "A looser rule moves more calls and changes more answers. The chosen one is the loosest that was surely "
        f"under the {limit(cascade.gate)} gate when it was frozen, so the share that it flags lies well below that."
    )


def curve_chart(cascade: CascadeFigures) -> Markup | None:
    """Where costs are unknown, the share moved stands in for the saving."""
    is_priced = all(point.saving_share is not None for point in cascade.curve)

    def height(point: CurvePoint) -> float:
        return (point.saving_share or 0) if is_priced else point.moved_share

    marks = [
        (each.flagged_share, Estimate("the rule", height(each), tone="good"))
        for each in cascade.curve
        if each.is_chosen
    ]
    at_random = cascade.at_random_saving if is_priced else cascade.at_random_share
    return charts.curve_chart(
        [(point.flagged_share, height(point)) for point in cascade.curve],
        marks,
        Axis("Flagged, of all calls", charts.share),
        Axis("Saving" if is_priced else "Calls moved", charts.share),
        [] if at_random is None else [Reference("moving at random", at_random)],
        [Reference(f"gate {limit(cascade.gate)}", cascade.gate)],
    )
