"""From samples to calls, by a prompt template or as they were logged."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from flash_eval_pipeline.core.calls import Call
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.parity.golden.samples import Sample
from flash_eval_pipeline.parity.rules import ModelRules, Rules

_ALWAYS_THERE = {"operation", "input_id", "input_text", "articles", "timestamp"}
_JINJA = SandboxedEnvironment(undefined=StrictUndefined, finalize=lambda value: "" if value is None else value)


def prompt_fields(operation: str, rules: Rules) -> set[str]:
    """The source fields that the prompts name, beyond those that every sample has."""
    names: set[str] = set()
    task = rules.referee and rules.referee.task
    seen = [(key, each.model) for key, each in rules.cascades.items()]
    for key, model in [*rules.models.items(), *seen, *([(rules.baseline, task)] if task else [])]:
        for source in filter(None, (model.prompt, model.settings.system)):
            try:
                names |= meta.find_undeclared_variables(_JINJA.parse(source))
            except TemplateSyntaxError as error:
                raise FlashEvalError(
                    f"The prompt of {operation} for '{key}', line {error.lineno}: {error.message} "
                    "Mend the template; literal braces go between {% raw %} and {% endraw %}."
                ) from None
    return names - _ALWAYS_THERE


def build_calls(
    operation: str, rules: Rules, samples: Sequence[Sample], asked: Iterable[tuple[str, int]] | None = None
) -> list[Call]:
    return [
        build_call(operation, key, rules.models[key], sample, repeat)
        for key, repeat in (rules.asked if asked is None else asked)
        for sample in samples
    ]


def build_call(operation: str, key: str, model: ModelRules, sample: Sample, repeat: int) -> Call:
    if not model.is_called:
        return Call(key, sample.input_id, Request((), model.settings), repeat)
    fields = {"operation": operation} | sample.fields()
    try:
        prompt = model.prompt and _template(model.prompt).render(fields)
        system = model.settings.system and _template(model.settings.system).render(fields)
    except Exception as error:  # a template is the user's program, and can fail in any way
        raise FlashEvalError(
            f"The prompt of {operation} for '{key}' fails on the sample '{sample.input_id}': {error}. "
            "Name only fields that the source rows have, or give a default: {{ field | default('') }}."
        ) from None
    settings = (
        model.settings if system == model.settings.system else model.settings.model_copy(update={"system": system})
    )
    logged = sample.logged_request if model.replays else None
    request = replace(logged, settings=settings) if logged else Request.plain(prompt or "", settings)
    return Call(key, sample.input_id, request, repeat)


@cache
def _template(source: str) -> Template:
    return _JINJA.from_string(source)
