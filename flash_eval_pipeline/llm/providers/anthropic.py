"""Anthropic's Messages API."""

from typing import TYPE_CHECKING, Any

from flash_eval_pipeline.core.calls import Call, Response, Stop, Usage
from flash_eval_pipeline.core.contract.models import Settings
from flash_eval_pipeline.llm.estimates import output_limit
from flash_eval_pipeline.llm.providers.base import (
    Count,
    Endpoint,
    Label,
    Send,
    Wired,
    level_problem,
    request_body,
    split_system,
)

if TYPE_CHECKING:
    import httpx2

ADDRESS = "https://api.anthropic.com"
ADDRESS_ENV = "ANTHROPIC_BASE_URL"
KEY_ENVS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
OTHERS_SERVE_IT = False

_LEVELS = ("low", "medium", "high", "xhigh", "max")
_LEAST_THINKING_TOKENS = 1024
_STOPS: dict[str | None, Stop] = {
    "end_turn": "complete",
    "stop_sequence": "complete",
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "refused",
}


def problem_with(settings: Settings) -> str | None:
    budget = settings.thinking
    if type(budget) is int and budget and not _LEAST_THINKING_TOKENS <= budget < output_limit(settings):
        return f"needs a `thinking` budget of at least {_LEAST_THINKING_TOKENS}, and below `max_tokens`."
    return level_problem(settings, _LEVELS)


def connect(endpoint: Endpoint, http: "httpx2.AsyncClient") -> Send:
    import httpx2
    from anthropic import AsyncAnthropic

    sdk = AsyncAnthropic(
        api_key=endpoint.api_key,
        base_url=endpoint.address,
        default_headers=endpoint.headers,
        max_retries=0,
        open_telemetry=False,  # its spans would count each call's tokens a second time
        http_client=http,
    )

    async def send(call: Call) -> bytes:
        return (await sdk.post("/v1/messages", body=_body(endpoint.model, call), cast_to=httpx2.Response)).content

    return send


def _body(model: str, call: Call) -> dict[str, Any]:
    settings, (system, turns) = call.request.settings, split_system(call)
    output_config: dict[str, Any] = {}
    if isinstance(settings.thinking, str):
        output_config["effort"] = settings.thinking
    if settings.json_schema is not None:
        output_config["format"] = {"type": "json_schema", "schema": settings.json_schema}
    fields = {
        "model": model,
        "messages": turns,
        "system": system or None,
        "max_tokens": output_limit(settings),
        "temperature": settings.temperature,
        "thinking": _thinking(settings.thinking),
        "output_config": output_config or None,
    }
    return request_body(fields, settings)


def _thinking(thinking: bool | int | str | None) -> dict[str, Any] | None:
    if thinking is None:
        return None
    if type(thinking) is int and thinking:
        return {"type": "enabled", "budget_tokens": thinking}
    return {"type": "adaptive" if thinking else "disabled"}


class _Block(Wired):
    type: str
    text: str = ""


class _Usage(Wired):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None


class _Message(Wired):
    content: list[_Block]
    stop_reason: Label = None
    model: Label = None
    usage: _Usage | None = None


def read(document: object) -> Response:
    message = _Message.model_validate(document)
    text = "".join(block.text for block in message.content if block.type == "text")
    stop = _STOPS.get(message.stop_reason, "failed")
    return Response(text, stop, message.stop_reason, message.model, _usage(message.usage))


def _usage(usage: _Usage | None) -> Usage | None:
    if not usage or usage.input_tokens is None or usage.output_tokens is None:
        return None
    cached, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    return Usage(usage.input_tokens, usage.output_tokens, cached, written)
