"""Keeping what production answered out of prompts and slices, under whatever path or spelling."""

from typing import Any

from flash_eval_pipeline.core.contract.sources import FieldMap
from flash_eval_pipeline.storage.files.paths import fold


def is_hindsight(path: str, names: FieldMap) -> bool:
    """Whether the field is, or lies inside, one that exists only after the call."""
    steps = _steps(path)
    answers = (names.baseline, names.response, names.truth)
    after_the_call = (*answers, names.latency_ms, names.output_tokens, names.usage, names.cost_usd)
    later = map(_steps, filter(None, after_the_call))
    return any(steps[: len(each)] == each for each in later)


def without_hindsight(value: Any, path: str, names: FieldMap) -> Any:
    """The value at `path`, less any such field inside it."""
    if isinstance(value, list):
        return [without_hindsight(item, path, names) for item in value]
    if not isinstance(value, dict):
        return value
    paths = {key: f"{path}.{key}" for key in value}
    return {key: without_hindsight(value[key], at, names) for key, at in paths.items() if not is_hindsight(at, names)}


def _steps(path: str) -> list[str]:
    return [fold(step) for step in path.split(".") if not step.isdecimal()]
