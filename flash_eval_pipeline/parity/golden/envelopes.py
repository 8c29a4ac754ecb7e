"""Rows for a prompt template: what a provider wraps round a text is neither sent as one nor scored as an answer."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from flash_eval_pipeline.core.calls import Response
from flash_eval_pipeline.core.contract.sources import FieldMap
from flash_eval_pipeline.core.errors import FlashEvalError, Unreadable
from flash_eval_pipeline.core.requests import Message, Text
from flash_eval_pipeline.llm.formats.replies import read_response
from flash_eval_pipeline.llm.formats.requests import read_request
from flash_eval_pipeline.llm.formats.rows import is_reply
from flash_eval_pipeline.llm.formats.values import decoded
from flash_eval_pipeline.storage.files import Row
from flash_eval_pipeline.storage.sources.traffic import prompt_fields


def opened_answers(rows: Iterator[Row], field: str) -> Iterator[Row]:
    """Where the stored answer is a provider's whole reply, the answer in it. An unfinished one is none."""
    for row in rows:
        if is_reply(value := row.get(field)):
            row.values[field] = _finished(_reply_in(value))
        yield row


def opened_generations(rows: Iterator[Row]) -> Iterator[Row]:
    """Langfuse's generations, read as a replay reads them. An application's own objects stay as they were logged."""
    for row in rows:
        answered = decoded(row.get("response"))
        if reply := isinstance(answered, dict | list) and _reply_in(answered):
            row.values[FieldMap().baseline] = _finished(reply)
        try:
            row.values |= prompt_fields(_messages(row.get("request")))
        except Unreadable:
            row.values |= prompt_fields([]) if is_reply(answered) else {}
        yield row


def _messages(asked: Any) -> list[Message]:
    """None of them where a template could not carry them all, as with an image or a tool's result."""
    turns = read_request(asked).turns
    is_text = all(isinstance(part, Text) for turn in turns for part in turn.parts)
    return [Message(role=turn.role, content=turn.text) for turn in turns if is_text]


def _reply_in(value: Any) -> Response | None:
    with suppress(Unreadable):
        if (reply := read_response(value)).output:
            return reply
    return None


def _finished(reply: Response | None) -> str | None:
    return reply.output if reply and reply.stop == "complete" else None


def refuse_envelopes(rows: Iterator[Row], names: FieldMap) -> Iterator[Row]:
    """A conversation that is mapped as the text would reach a model as one string of JSON."""
    for row in rows:
        if isinstance(value := decoded(row.get(names.text)), list | dict) and _is_conversation(value):
            raise FlashEvalError(
                f"{row.where}, field '{names.text}': this is a conversation, not a text. To replay it, map it as "
                "`source.fields.request`, and remove `source.fields.text` and the operation's `prompt`."
            )
        yield row


def _is_conversation(value: Any) -> bool:
    match value:
        case [{"role": _}, *_] | {"messages": [{"role": _}, *_]} | {"contents": [{"parts": _}, *_]}:
            return True
        case {"model": _}:
            try:
                return bool(read_request(value))
            except Unreadable:
                return False
    return False
