"""Moving the bar once the figures are known is allowed, but whoever signs must see it."""

from collections.abc import Iterator, Sequence

from flash_eval_pipeline.parity.lock_file import Amendment
from flash_eval_pipeline.reporting.formats import excerpt

# By how an amendment's line for each begins.
_OF_THE_BAR = {
    "gates.standard": "the standard",
    "gates.max_net_regression": "the margin",
    "gates.max_flagged_share": "the limit on flagged answers",
    "gates.max_mean_drop": "the limit on the mean score",
    "gates.max_latency_increase": "the limit on latency",
    "gates.min_savings": "the least saving",
    "gates.min_samples": "the least number of samples",
    "gates.require_": "what a pass requires",
    "scoring.threshold": "the threshold",
    "slices": "the slices",
    "referee:": "the referee",
    "referee.kind": "the referee",
    "referee.limit": "the number of people's rulings",
    "referee.rubric": "the rubric",
    "referee.task": "the prompt that the referee sees",
    "referee.judge": "the judge",
}
_COME_WITH_THE_STANDARD = ("gates.max_net_regression", "referee")


def late_changes(operation: str, amendments: Sequence[Amendment]) -> Iterator[str]:
    for amendment in amendments:
        changed = [change.removeprefix(f"{operation}.") for change in amendment.changes]
        keys = [key for key in _OF_THE_BAR if any(each.startswith(key) for each in changed)]
        if "gates.standard" in keys:
            keys = [key for key in keys if not key.startswith(_COME_WITH_THE_STANDARD)]
        if keys and operation in amendment.after_results:
            what = " and ".join(dict.fromkeys(_OF_THE_BAR[key] for key in keys))
            yield (
                f"{what.capitalize()} changed after results existed, by an amendment of {amendment.at:%Y-%m-%d}: "
                f"{excerpt(amendment.reason, 200)}"
            )
