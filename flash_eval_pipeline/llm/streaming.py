"""Reads a stream of server-sent events into pieces as they come, and into a whole response at its end."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from flash_eval_pipeline.core.calls import Response, StreamEvent, ToolCallDelta
from flash_eval_pipeline.core.requests import ToolCall
from flash_eval_pipeline.llm import faults
from flash_eval_pipeline.llm.providers.base import Body, Reader


class StreamReading:
    def __init__(self, reader: Reader, on_event: Callable[[StreamEvent], None]) -> None:
        self._reader, self._on_event = reader, on_event
        self._outline: Body = {}
        self._texts: list[str] = []
        self._calls: dict[int, list[ToolCallDelta]] = defaultdict(list)

    def add(self, raw: bytes) -> None:
        """Take one event. An error in the stream is raised as a fault, and is not passed on."""
        data = b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:")).strip()
        pieces = []
        if data not in (b"", b"[DONE]"):
            with faults.reading_a_reply():
                pieces = list(self._reader.read_event(faults.document_in(data), self._outline))
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        calls = tuple(piece for piece in pieces if isinstance(piece, ToolCallDelta))
        self._texts.append(text)
        for call in calls:
            self._calls[call.index].append(call)
        self._on_event(StreamEvent(text, calls, raw))

    def response(self) -> Response:
        with faults.reading_a_reply():
            outlined = self._reader.read(self._outline)
        return replace(outlined, text="".join(self._texts), tool_calls=tuple(map(_joined, self._calls.values())))


def as_one_event(response: Response) -> StreamEvent:
    """For a model that does not stream."""
    calls = (ToolCallDelta(n, call.id, call.name, call.arguments) for n, call in enumerate(response.tool_calls))
    return StreamEvent(response.text, tuple(calls))


def _joined(deltas: list[ToolCallDelta]) -> ToolCall:
    arguments = "".join(delta.arguments for delta in deltas) or "{}"
    return ToolCall(_first(delta.id for delta in deltas), _first(delta.name for delta in deltas), arguments)


def _first(values: Iterable[str | None]) -> str:
    return next(filter(None, values), "")
