"""From a model's raw text to the list or label that it gives. Nothing is ever repaired or guessed."""

from dataclasses import replace

from flash_eval_pipeline.core.errors import Unreadable
from flash_eval_pipeline.core.limits import MAX_ANSWER_CHARS
from flash_eval_pipeline.scorers.readers.labels import band_label, read_label
from flash_eval_pipeline.scorers.readers.lists import read_list
from flash_eval_pipeline.scorers.readers.reading import NOT_JSON, Reading, whole_json
from flash_eval_pipeline.scorers.rules import ScoringRules

__all__ = ["Reading", "band_label", "read_answer"]


def read_answer(text: str, rules: ScoringRules) -> Reading:
    if len(text) > MAX_ANSWER_CHARS:
        raise Unreadable(f"longer than {MAX_ANSWER_CHARS:,} characters")
    if not (text := text.strip()):
        raise Unreadable("empty")
    if text.startswith("<think>"):  # open models write their reasoning into the reply
        if "<think>" in (answer := text.rpartition("</think>")[2]):
            raise Unreadable("reasoning with no answer")
        return replace(read_answer(answer, rules), cleaned=True)
    value = whole_json(text)
    if value is None or value == {}:
        raise Unreadable("null or an empty object")
    if rules.scorer == "label":
        return read_label(text, value, rules)
    if rules.scorer in ("entities", "themes"):
        return read_list(text, value, rules)
    return Reading(value=text if value is NOT_JSON else value)
