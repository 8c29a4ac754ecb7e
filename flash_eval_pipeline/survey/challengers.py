"""The models that a new contract tries on an operation, with the settings that its requests need."""

import re
from dataclasses import replace
from typing import Any

from flash_eval_pipeline.core.contract.models import Model, Settings
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.llm.translation import CarryOver, carry_over
from flash_eval_pipeline.survey.operations import SurveyedOperation
from flash_eval_pipeline.survey.savings import CANDIDATES

_MAKERS = {"anthropic": r"claude-", "google": r"gemini-", "openai": r"(ft:)?(gpt-(?!oss)|chatgpt|o\d)"}
_ROOM_TO_THINK = 2048  # tokens

Entry = dict[str, Any]  # as under the contract's `models`


def challengers_for(surveyed: SurveyedOperation) -> list[Entry]:
    """Of the maker whose key the team has, its cheapest model and its dearest that still saves. Else the cheapest."""
    maker = maker_of(surveyed.model)
    cheaper = [entry for each in surveyed.cheaper if (entry := _fitted(each.provider, each.model, surveyed.example))]
    own = [entry for entry in cheaper if entry["provider"] == maker]
    if picked := [*own[:1], *own[1:][-1:]] or cheaper[:1]:
        return picked
    provider = maker or "openai"
    name = next(name for name in CANDIDATES[provider] if not (surveyed.model or "").startswith(name))
    return [_fitted(provider, name, surveyed.example) or {"provider": provider, "model": name}]


def maker_of(model: str | None) -> str | None:
    return next((maker for maker, pattern in _MAKERS.items() if re.match(pattern, model or "")), None)


def carried(entry: Entry, request: Request | None) -> CarryOver:
    model = Model(**entry)
    return carry_over(model, replace(request, settings=Settings().overlaid(model))) if request else CarryOver()


def _fitted(provider: str, model: str, request: Request | None) -> Entry | None:
    """With the settings under which least of the request is lost. None if the model cannot be sent it at all."""
    choices: list[Entry] = [{}, {"thinking": False}]
    sampling = request.sampling if request else {}
    if sampling.get("max_tokens", _ROOM_TO_THINK) < _ROOM_TO_THINK and not sampling.get("thinking"):
        # Thinking counts towards that limit, and would use it up before the answer began.
        choices = [{"thinking": False}, {"max_tokens": _ROOM_TO_THINK}]
    entries = [{"provider": provider, "model": model} | choice for choice in choices]
    sendable = [entry for entry in entries if not carried(entry, request).refusal]
    return min(sendable, key=lambda entry: len(carried(entry, request).lost), default=None)
