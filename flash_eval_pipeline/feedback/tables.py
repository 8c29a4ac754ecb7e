"""The rows of the product metrics. Neither table holds a user's id or text."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

from flash_eval_pipeline.storage.tables import Published, Table

Grain = Literal["overall", "surface", "model", "arm", "day", "detail"]

# The columns by which each grain is grouped; the others are null in its rows.
GRAINS: dict[Grain, tuple[str, ...]] = {
    "overall": (),
    "surface": ("surface",),
    "model": ("model",),
    "arm": ("surface", "experiment_id", "arm"),
    "day": ("day",),
    "detail": ("surface", "model", "experiment_id", "arm", "day"),
}


@dataclass(frozen=True, slots=True)
class Metrics:
    """The product metrics of one group of interactions. A rate whose denominator is zero is null."""

    grain: Annotated[Grain, "overall, surface, model, arm or day; detail is by all of them at once."]
    surface: Annotated[str | None, "The place in the application."]
    model: Annotated[str | None, "The model that answered."]
    experiment_id: Annotated[str | None, "Null outside an experiment."]
    arm: Annotated[str | None, "The model that the experiment assigned, even where the fallback answered."]
    day: Annotated[date | None, "Of the call, in UTC. Later feedback counts on that day too."]
    interactions: Annotated[int, "Calls, failed ones included."]
    users: Annotated[int, "Distinct users."]
    failures: Annotated[int, "Calls that no model answered."]
    fallbacks: Annotated[int, "Calls that went to the fallback model."]
    shown: Annotated[int, "Interactions with this event."]
    acknowledged: Annotated[int, "Interactions with this event."]
    suppressed: Annotated[int, "Interactions with this event."]
    action_proposed: Annotated[int, "Interactions with this event."]
    action_confirmed: Annotated[int, "Interactions with this event."]
    action_executed: Annotated[int, "Interactions with this event."]
    action_undone: Annotated[int, "Interactions with this event."]
    thumbs_up: Annotated[int, "Interactions with this event."]
    thumbs_down: Annotated[int, "Interactions with this event."]
    repeated: Annotated[int, "Shown to a user who was shown that topic in the 24 hours before."]
    with_known_cost: Annotated[int, "Interactions whose cost is known."]
    engagement_rate: Annotated[float | None, "acknowledged / shown."]
    suppression_rate: Annotated[float | None, "suppressed / shown."]
    action_success_rate: Annotated[float | None, "action_confirmed / action_proposed."]
    undo_rate: Annotated[float | None, "action_undone / action_executed."]
    thumbs_up_ratio: Annotated[float | None, "thumbs_up / (thumbs_up + thumbs_down)."]
    repetition_rate: Annotated[float | None, "repeated / shown; null if nothing shown has a topic and a user."]
    cost_per_interaction_usd: Annotated[float | None, "The mean over interactions with a known cost."]
    latency_p50_ms: Annotated[float | None, "The median wait for an answer."]
    latency_p95_ms: Annotated[float | None, "Its 95th percentile."]


@dataclass(frozen=True, slots=True)
class Effect:
    """One metric of one arm against the control, while an experiment had one set of weights."""

    experiment_id: Annotated[str, "The experiment."]
    weights: Annotated[str, "Such as 'flash 10%, haiku 90%'; 'unknown' for an experiment that the contract lacks."]
    first_day: Annotated[date, "Of the calls under these weights."]
    last_day: Annotated[date, "Of the calls under these weights."]
    split_p: Annotated[float | None, "The chance of a split of users this far from the weights, if all is well."]
    control: Annotated[str, "The surface's own model if it is an arm, else the arm with most users."]
    arm: Annotated[str, "The arm that is compared with it."]
    control_users: Annotated[int, "Users in the control."]
    arm_users: Annotated[int, "Users in the arm."]
    metric: Annotated[str, "A metric's name, or failure_rate or fallback_rate."]
    control_value: Annotated[float | None, "The metric in the control."]
    arm_value: Annotated[float | None, "The metric in the arm."]
    difference: Annotated[float | None, "arm_value - control_value."]
    low: Annotated[float | None, "The lower end of its 95% interval, with the user as the unit."]
    high: Annotated[float | None, "The upper end. Both are null with under 30 users behind either value."]


PRODUCT_METRICS = Table("product_metrics", Metrics)
EXPERIMENT_EFFECTS = Table("experiment_effects", Effect)

PUBLISHED: tuple[Published, ...] = (Published(PRODUCT_METRICS), Published(EXPERIMENT_EFFECTS))
