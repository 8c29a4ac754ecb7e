"""The product metrics: their definitions, and their values for each group of interactions."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import pandas as pd

from flash_eval_pipeline.core.interactions import EVENTS
from flash_eval_pipeline.feedback.tables import GRAINS, Grain, Metrics
from flash_eval_pipeline.reporting.formats import count

# Each rate's numerator, and the counts that add up to its denominator.
RATES = {
    "engagement_rate": ("acknowledged", ["shown"]),
    "suppression_rate": ("suppressed", ["shown"]),
    "action_success_rate": ("action_confirmed", ["action_proposed"]),
    "undo_rate": ("action_undone", ["action_executed"]),
    "thumbs_up_ratio": ("thumbs_up", ["thumbs_up", "thumbs_down"]),
    "repetition_rate": ("repeated", ["shown"]),
}
COST = "cost_per_interaction_usd"
LATENCIES = {"latency_p50_ms": 0.5, "latency_p95_ms": 0.95}
METRICS = (*RATES, COST, *LATENCIES)

_COUNTS = ["interactions", "failures", "fallbacks", *EVENTS, "repeated", "could_repeat", "with_known_cost"]


def product_metrics(frame: pd.DataFrame) -> list[Metrics]:
    """A row for each group of each grain. There is always an overall one."""
    if frame.empty:
        return [_metrics("overall", dict.fromkeys([*_COUNTS, "users"], 0))]
    rows = [_metrics(grain, group) for grain in GRAINS for group in _groups(frame, list(GRAINS[grain]))]
    return sorted((row for row in rows if row.grain != "arm" or row.arm), key=_order)


def oddities(frame: pd.DataFrame, unmatched_feedback: int) -> Iterator[str]:
    """What in the log makes a metric mean less than it seems to."""
    for metric, (event, among) in RATES.items():
        if alone := int((frame[event] & ~frame[among].any(axis="columns")).sum()):
            yield f"{count(alone, 'interaction')} had `{event}` without `{among[0]}`, so {metric} is too high or null."
    if 0 < (unknown := int((~frame["with_known_cost"] & ~frame["failures"]).sum())) < (~frame["failures"]).sum():
        yield f"The cost of {count(unknown, 'answer')} is unknown; {COST} is the mean of the others."
    if frame["could_repeat"].any() and (blind := int((frame["shown"] & ~frame["could_repeat"]).sum())):
        yield f"{count(blind, 'shown interaction')} had no topic or no user, so repetition_rate may be too low."
    if unmatched_feedback:
        yield f"Feedback on {count(unmatched_feedback, 'trace id')} matches no logged call, and is not counted."


def _groups(frame: pd.DataFrame, keys: list[str]) -> list[dict[Any, Any]]:
    groups = frame.groupby(keys or frame["interactions"].rename("all"), observed=True, dropna=False)
    table = groups[_COUNTS].sum()
    table["users"] = groups["user_id"].nunique()
    table[COST] = groups["cost_usd"].mean()
    for name, share in LATENCIES.items():
        table[name] = groups["latency_ms"].quantile(share)
    table = table.reset_index().astype(object)
    return table.where(table.notna(), None).to_dict("records")


def _metrics(grain: Grain, group: dict[Any, Any]) -> Metrics:
    for metric, (event, among) in RATES.items():
        total = sum(group[name] for name in among)
        group[metric] = group[event] / total if total else None
    if not group["could_repeat"]:
        group["repetition_rate"] = None
    group |= {"grain": grain, "day": group["day"].date() if "day" in group else None}
    values: dict[str, Any] = {field.name: group.get(field.name) for field in fields(Metrics)}
    return Metrics(**values)


def _order(row: Metrics) -> tuple[int, list[str]]:
    return list(GRAINS).index(row.grain), [str(getattr(row, key) or "") for key in GRAINS[row.grain]]
