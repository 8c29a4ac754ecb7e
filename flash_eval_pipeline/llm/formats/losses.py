"""What is lost on the way to a model, named and counted."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from flash_eval_pipeline.core.contract.models import Model, Settings
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.llm.translation import carry_over

_NAMED = 10


def loss_warnings(requests: Sequence[Request], models: Mapping[str, tuple[Model, Settings]]) -> Iterator[str]:
    """For logged requests, and the models that are sent them, each with the contract's settings for it."""
    if models and (dropped := _counted(what for request in requests for what in request.dropped)):
        yield f"Not replayed as logged, to any model: {dropped}."
    for key, (model, settings) in models.items():
        carried = [carry_over(model, replace(request, settings=settings)) for request in requests]
        if lost := _counted(what for each in carried for what in each.lost):
            yield f"Not all that was logged reaches '{key}': {lost}."
        for refusal, count in Counter(each.refusal for each in carried if each.refusal).most_common(_NAMED):
            yield f"'{key}' is not sent {count:,} of the {len(requests):,} requests: {refusal}"


def schema_warnings(models: Mapping[str, tuple[Model, Settings]]) -> Iterator[str]:
    """For models that are sent a prompt. Of the contract's settings, only a schema can be sent and yet not hold."""
    for key, (model, settings) in models.items():
        if settings.json_schema:
            yield from (f"For '{key}', {lost}." for lost in carry_over(model, Request.plain("Hi", settings)).lost)


def _counted(names: Iterable[str]) -> str:
    counts = Counter(names).most_common(_NAMED)
    return "; ".join(f"{name} ({count:,} request{'s' * (count > 1)})" for name, count in counts)
