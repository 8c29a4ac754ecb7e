"""OpenTelemetry traces in OTLP's JSON form, where a row is a batch of spans with typed attributes."""

from collections.abc import Iterator
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.files import Row
from flash_eval_pipeline.storage.presets import spans
from flash_eval_pipeline.storage.presets.calls import (
    FAILED,
    Preset,
    call_row,
    elapsed_ms,
    first_of,
    usage_object,
    usage_within,
)

_MODEL_CALLS = ("chat", "text_completion", "generate_content", "completion", "llm")
_KINDS = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type")
_NAMES = ("gen_ai.prompt.name", "gen_ai.agent.name")
_MODELS = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
_COUNTS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
)


def _recognises(row: Row) -> bool:
    return row.has("resourceSpans")


def _calls(row: Row) -> Iterator[Row]:
    try:
        for resource in row.items("resourceSpans"):
            shared = _attributes(_field(resource, "resource") or {})
            for scope in _field(resource, "scopeSpans") or ():
                for span in _field(scope, "spans") or ():
                    yield from _call(Row(span, f"{row.where}, span {_field(span, 'spanId')}"), shared)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FlashEvalError(f"{row.where}: the spans are not in OTLP's JSON form. Export them again.") from None


def _call(span: Row, shared: dict[str, Any]) -> Iterator[Row]:
    events = [(event.get("name", ""), _attributes(event)) for event in span.items("events")]
    details = next((values for name, values in events if name == "gen_ai.client.inference.operation.details"), {})
    own = Row(details | _attributes(span.values), span.where)
    kind, model = first_of(own.text, *_KINDS), first_of(own.text, *_MODELS)
    # An agent's span repeats the tokens of the calls beneath it, and must not be counted too.
    if not (kind.lower() in _MODEL_CALLS if kind else model):
        return
    start, trace = span.moment("startTimeUnixNano"), span.text("traceId")
    attributes = {key: value for key, value in (shared | own.values).items() if not key.startswith(spans.BODIES)}
    yield call_row(
        Row(attributes | {"name": span.text("name"), "trace_id": trace}, span.where),
        bodies=(),
        id=span.text("spanId"),
        time=start,
        name=first_of(own.text, *_NAMES) or span.text("name"),
        model=model,
        request=spans.request(own, events),
        response=spans.response(own, events),
        usage=usage_object(usage_within(*(first_of(own.integer, *names) for names in _COUNTS))),
        cost_usd=first_of(own.number, "gen_ai.usage.cost", "operation.cost", "llm.cost.total"),
        latency_ms=elapsed_ms(start, span.moment("endTimeUnixNano")),
        conversation=first_of(own.text, "gen_ai.conversation.id", "session.id") or trace,
        left_out=FAILED if span.text("status.code") in ("2", "STATUS_CODE_ERROR") or own.get("error.type") else None,
    )


def _field(holder: dict[str, Any], name: str) -> Any:
    """Some exporters write names in snake case."""
    return Row(holder, "").get(name)


def _attributes(holder: dict[str, Any], key: str = "attributes") -> dict[str, Any]:
    return {each["key"]: _plain(each.get("value")) for each in holder.get(key) or ()}


def _plain(typed: dict[str, Any] | None) -> Any:
    if not typed:
        return None
    kind, value = next(iter(typed.items()))
    if kind.startswith("array"):
        return [_plain(item) for item in value.get("values", ())]
    if kind.startswith("kvlist"):
        return _attributes(value, "values")
    return int(value) if kind.startswith("int") else value


OTLP = Preset(_recognises, _calls)
