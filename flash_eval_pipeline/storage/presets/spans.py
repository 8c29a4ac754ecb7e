"""A span's request and response, in whichever convention its instrumentation follows.

They are OpenTelemetry's own (attributes today, events before), OpenLLMetry's numbered attributes, and OpenInference's.
"""

from typing import Any

from flash_eval_pipeline.storage.files import Row
from flash_eval_pipeline.storage.presets.calls import section, setting, unpacked

Events = list[tuple[str, dict[str, Any]]]

BODIES = (
    *("gen_ai.input.", "gen_ai.output.messages", "gen_ai.completion", "gen_ai.system_instructions", "gen_ai.tool."),
    *("llm.input_messages", "llm.output_messages", "input.value", "output.value", "llm.headers", "http.request.header"),
)

_SETTINGS = ("model", "temperature", "top_p", "max_tokens", "frequency_penalty", "presence_penalty", "seed")
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def request(span: Row, events: Events) -> Any:
    whole = section(span, "input.value").values
    if whole.keys() & {"messages", "input", "contents"} and "model" in whole:
        return whole
    messages = (
        unpacked(span, "gen_ai.input.messages")
        or [_message(each) for each in _numbered(span.values, "gen_ai.prompt")]
        or [_message(each) for each in _numbered(span.values, "llm.input_messages")]
        or [_event_message(_ROLES[name], values) for name, values in events if name in _ROLES]
    )
    if not (messages and isinstance(messages, list)):
        return None
    if system := unpacked(span, "gen_ai.system_instructions"):
        parts = system if isinstance(system, list) else [{"type": "text", "content": system}]
        messages = [{"role": "system", "parts": parts}, *messages]
    invoked = section(span, "llm.invocation_parameters")
    settings = {name: span.get(f"gen_ai.request.{name}") for name in _SETTINGS}
    settings = {name: invoked.get(name) if value is None else value for name, value in settings.items()}
    settings |= {"stop": span.get("gen_ai.request.stop_sequences"), "tools": _tools(span) or None}
    return {"messages": messages} | {name: value for name, value in settings.items() if value is not None}


def response(span: Row, events: Events) -> Any:
    if messages := unpacked(span, "gen_ai.output.messages"):
        return messages
    whole = section(span, "output.value").values
    if whole.keys() & {"choices", "candidates", "stop_reason"} or whole.get("object") == "response":
        return whole
    numbered = _numbered(span.values, "gen_ai.completion") or _numbered(span.values, "llm.output_messages")
    choices = [{"message": _message(each), "finish_reason": each.get("finish_reason")} for each in numbered] or [
        {
            "message": _event_message("assistant", setting(values.get("message")) or {}),
            "finish_reason": values.get("finish_reason"),
        }
        for name, values in events
        if name == "gen_ai.choice"
    ]
    return {"choices": choices} if choices else None


def _tools(span: Row) -> Any:
    numbered = [
        {"type": "function", "function": each | {"parameters": setting(each.get("parameters", "{}"))}}
        for each in _numbered(span.values, "llm.request.functions")
    ]
    schemas = [setting(each.get("tool.json_schema")) for each in _numbered(span.values, "llm.tools")]
    return unpacked(span, "gen_ai.tool.definitions") or numbered or schemas


def _numbered(values: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The items of a list that was flattened to keys such as `prefix.0.role`."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in values.items():
        if key.startswith(f"{prefix}."):
            index, _, rest = key[len(prefix) + 1 :].partition(".")
            if index.isdecimal():
                items.setdefault(int(index), {})[rest.removeprefix("message.").removeprefix("tool_call.")] = value
    return [items[index] for index in sorted(items)]


def _message(flat: dict[str, Any]) -> dict[str, Any]:
    """In OpenAI's shape."""
    calls: list[dict[str, Any]] = [
        {
            "id": call.get("id"),
            "type": "function",
            "function": {key: call.get(key, call.get(f"function.{key}")) for key in ("name", "arguments")},
        }
        for call in _numbered(flat, "tool_calls")
    ]
    parts: list[dict[str, Any]] = [
        {"type": "image_url", "image_url": {"url": part["message_content.image.image.url"]}}
        if "message_content.image.image.url" in part
        else {"type": part.get("message_content.type"), "text": part.get("message_content.text")}
        for part in _numbered(flat, "contents")
    ]
    optional: dict[str, Any] = {"tool_calls": calls, "tool_call_id": flat.get("tool_call_id")}
    message: dict[str, Any] = {"role": flat.get("role", "assistant"), "content": parts or _content(flat.get("content"))}
    return message | {key: value for key, value in optional.items() if value}


def _content(content: Any) -> Any:
    """OpenLLMetry writes a list of content blocks as JSON text."""
    blocks = setting(content) if isinstance(content, str) and content.startswith("[{") else None
    kinds = {"text", "image", "image_url", "tool_use", "tool_result"}
    is_blocks = isinstance(blocks, list) and all(isinstance(b, dict) and str(b.get("type")) in kinds for b in blocks)
    return blocks if is_blocks else content


def _event_message(role: str, values: dict[str, Any]) -> dict[str, Any]:
    optional = {"tool_calls": setting(values.get("tool_calls")), "tool_call_id": role == "tool" and values.get("id")}
    return {"role": role, "content": values.get("content")} | {key: value for key, value in optional.items() if value}
