"""A sample and an answer as people read them on a page."""

from flash_eval_pipeline.core.requests import Message
from flash_eval_pipeline.llm.formats.transcript import spoken_answer, spoken_turns
from flash_eval_pipeline.parity.golden.samples import Sample


def shown_turns(sample: Sample) -> list[Message]:
    """What was asked, and nothing of any answer to it."""
    request = sample.logged_request
    return spoken_turns(request) if request else [Message(role="user", content=sample.input_text)]


def shown_answer(output: str | None) -> str | None:
    return output and spoken_answer(output)
