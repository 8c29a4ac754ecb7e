"""OpenAI's chat completions, as OpenRouter, vLLM, llama.cpp and Modal also serve them."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import Field

from flash_eval_pipeline.core.calls import Call, Response, Stop, Usage
from flash_eval_pipeline.core.contract.models import Settings
from flash_eval_pipeline.llm import faults
from flash_eval_pipeline.llm.providers.base import Count, Endpoint, Label, Send, Wired, level_problem, request_body

if TYPE_CHECKING:
    import httpx2

ADDRESS = "https://api.openai.com/v1"
ADDRESS_ENV = "OPENAI_BASE_URL"
KEY_ENVS = ("OPENAI_API_KEY",)
OTHERS_SERVE_IT = True

_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_STOPS: dict[str | None, Stop] = {
    "stop": "complete",
    # What some compatible servers say in its place.
    **dict.fromkeys((None, "eos", "eos_token", "end_turn", "stop_sequence"), "complete"),
    "length": "cut_off",
    "model_length": "cut_off",
    "content_filter": "blocked",
}


def problem_with(settings: Settings) -> str | None:
    if type(settings.thinking) is int and settings.thinking:
        return f"takes no token budget for `thinking`. Give true, false or one of {', '.join(_LEVELS)}."
    return level_problem(settings, _LEVELS)


def connect(endpoint: Endpoint, http: "httpx2.AsyncClient") -> Send:
    import httpx2
    from openai import AsyncOpenAI

    host = urlsplit(endpoint.address).hostname or ""
    # OpenAI's newer models refuse the older name, and many other servers ignore the newer one.
    at_openai = host.endswith((".openai.com", ".azure.com"))
    limit_name = "max_completion_tokens" if at_openai else "max_tokens"
    sdk = AsyncOpenAI(
        api_key=endpoint.api_key or "none",  # left empty, the SDK would look for a key of its own
        base_url=endpoint.address,
        default_headers=endpoint.headers,
        max_retries=0,
        http_client=http,
    )
    if not at_openai:
        sdk.organization = sdk.project = None

    async def send(call: Call) -> bytes:
        body = _body(endpoint.model, call, limit_name)
        return (await sdk.post("/chat/completions", body=body, cast_to=httpx2.Response)).content

    return send


def _body(model: str, call: Call, limit_name: str) -> dict[str, Any]:
    settings, thinking = call.request.settings, call.request.settings.thinking
    system = [{"role": "system", "content": settings.system}] if settings.system else []
    fields: dict[str, Any] = {
        "model": model,
        "messages": [*system, *call.request.messages],
        limit_name: settings.max_tokens,
        "temperature": settings.temperature,
    }
    if thinking is not None:
        fields["reasoning_effort"] = "medium" if thinking is True else thinking or "none"
    if settings.json_schema is not None:
        schema = {"name": "answer", "schema": settings.json_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return request_body(fields, settings)


class _Part(Wired):
    type: str = "text"
    text: str = ""


class _Message(Wired):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(Wired):
    message: _Message = _Message()
    finish_reason: Label = None


class _PromptDetails(Wired):
    cached_tokens: Count = None
    cache_write_tokens: Count = None


class _Usage(Wired):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    prompt_tokens_details: _PromptDetails | None = None


class _Completion(Wired):
    choices: list[_Choice] = Field(min_length=1)
    model: Label = None
    usage: _Usage | None = None


def read(document: object) -> Response:
    completion = _Completion.model_validate(document)
    message, reason = completion.choices[0].message, completion.choices[0].finish_reason
    if reason == "error" or (reason is None and not (message.content or message.refusal)):
        raise faults.transient("the server gave up during the answer")
    text = message.content or ""
    if isinstance(text, list):
        text = "".join(part.text for part in text if part.type == "text")
    stop = "refused" if message.refusal else _STOPS.get(reason, "failed")
    return Response(message.refusal or text, stop, reason, completion.model, _usage(completion.usage))


def _usage(usage: _Usage | None) -> Usage | None:
    # No prompt is empty: a server that reports zero has not counted.
    if not (usage and usage.prompt_tokens) or usage.completion_tokens is None:
        return None
    details = usage.prompt_tokens_details or _PromptDetails()
    cached, written = details.cached_tokens or 0, details.cache_write_tokens or 0
    # Some servers count reasoning in the total alone.
    output = max(usage.completion_tokens, (usage.total_tokens or 0) - usage.prompt_tokens)
    return Usage(max(usage.prompt_tokens - cached - written, 0), output, cached, written)
