"""Gemini, through the Developer API."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from flash_eval_pipeline.core.calls import Call, Response, Stop, Usage
from flash_eval_pipeline.core.contract.models import Settings
from flash_eval_pipeline.llm.providers.base import Count, Endpoint, Label, Send, Wired, level_problem, split_system

if TYPE_CHECKING:
    import httpx2

ADDRESS = "https://generativelanguage.googleapis.com"
ADDRESS_ENV = "GOOGLE_GEMINI_BASE_URL"
KEY_ENVS = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
OTHERS_SERVE_IT = False

_LEVELS = ("minimal", "low", "medium", "high", "xhigh")
_BLOCKS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")
_STOPS: dict[str | None, Stop] = {"STOP": "complete", "MAX_TOKENS": "cut_off", **dict.fromkeys(_BLOCKS, "blocked")}


def problem_with(settings: Settings) -> str | None:
    return level_problem(settings, _LEVELS)


def connect(endpoint: Endpoint, http: "httpx2.AsyncClient") -> Send:
    from google.genai import Client, types

    options = types.HttpOptions(
        base_url=endpoint.address,
        api_version="v1beta" if endpoint.model.endswith("-latest") else "v1",  # aliases exist only there
        headers=endpoint.headers,
        httpx_async_client=http,
    )
    sdk = Client(vertexai=False, api_key=endpoint.api_key, http_options=options)

    async def send(call: Call) -> str:
        system, turns = split_system(call)
        contents: list[Any] = [
            types.Content(
                role="model" if turn["role"] == "assistant" else "user", parts=[types.Part(text=turn["content"])]
            )
            for turn in turns
        ]
        config = _config(call.request.settings, system)
        reply = await sdk.aio.models.generate_content(model=endpoint.model, contents=contents, config=config)
        return (reply.sdk_http_response.body if reply.sdk_http_response else None) or ""

    return send


def _config(settings: Settings, system: str) -> Any:
    return {
        "system_instruction": system or None,
        "max_output_tokens": settings.max_tokens,
        "temperature": settings.temperature,
        "thinking_config": _thinking(settings.thinking),
        "response_mime_type": None if settings.json_schema is None else "application/json",
        "response_json_schema": settings.json_schema,
        "http_options": {"extra_body": settings.extra_body} if settings.extra_body else None,
        # One request and its body as it came: the SDK would otherwise make further calls of its own.
        "automatic_continuation": False,
        "automatic_function_calling": {"disable": True},
        "should_return_http_response": True,
    }


def _thinking(thinking: bool | int | str | None) -> dict[str, Any] | None:
    if thinking is None:
        return None
    if isinstance(thinking, str):
        return {"thinking_level": thinking.upper()}
    return {"thinking_budget": -1 if thinking is True else int(thinking)}


class _Camel(Wired):
    model_config = ConfigDict(alias_generator=to_camel)


class _Part(_Camel):
    text: str = ""
    thought: bool = False


class _Content(_Camel):
    parts: list[_Part] | None = None


class _Candidate(_Camel):
    content: _Content | None = None
    finish_reason: Label = None


class _Feedback(_Camel):
    block_reason: Label = None


class _Usage(_Camel):
    prompt_token_count: Count = None
    cached_content_token_count: Count = None
    tool_use_prompt_token_count: Count = None
    candidates_token_count: Count = None
    thoughts_token_count: Count = None


class _Reply(_Camel):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback = _Feedback()
    usage_metadata: _Usage | None = None
    model_version: Label = None

    @model_validator(mode="after")
    def _answers_or_says_why_not(self) -> Self:
        if not (self.candidates or self.prompt_feedback.block_reason):
            raise ValueError("no candidate")
        return self


def read(document: object) -> Response:
    response = _Reply.model_validate(document)
    if not response.candidates:
        reason = response.prompt_feedback.block_reason
        return Response("", "blocked", reason, response.model_version, _usage(response.usage_metadata, ""))
    content, reason = response.candidates[0].content, response.candidates[0].finish_reason
    text = "".join(part.text for part in (content.parts if content else None) or [] if not part.thought)
    usage = _usage(response.usage_metadata, text)
    return Response(text, _STOPS.get(reason, "failed"), reason, response.model_version, usage)


def _usage(usage: _Usage | None, text: str) -> Usage | None:
    """A count of zero is left out of the reply, so an absent one is unknown only where it cannot be zero."""
    if not (usage and usage.prompt_token_count) or (text and usage.candidates_token_count is None):
        return None
    cached = usage.cached_content_token_count or 0
    fresh = max(usage.prompt_token_count - cached, 0) + (usage.tool_use_prompt_token_count or 0)
    return Usage(fresh, (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0), cached)
