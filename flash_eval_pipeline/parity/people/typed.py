"""A label as a person types it, on the page or in a sheet, and as it is stored: the way a model would answer."""

import json
import re

from flash_eval_pipeline.core.errors import FlashEvalError, Unreadable
from flash_eval_pipeline.reporting.formats import excerpt
from flash_eval_pipeline.scorers.readers import read_answer
from flash_eval_pipeline.scorers.rules import ScoringRules

NONE = "none"
LIST_SCORERS = ("entities", "themes")

# The commas of "1,200" and "Apple, Inc." separate nothing. No other name needs one: scoring ignores punctuation.
_SEPARATOR = re.compile(r"[;\r\n\uff1b\uff0c\u3001]|,(?!(?<=\d,)\d{3}\b|\s*(?:inc|ltd|llc|corp|plc|jr)\b)", re.I)
_BULLET = re.compile(r"^(?:[-*•]|\d{1,2}[.)])\s+")
_UNCLEAR = {"", "na", "n/a", "#n/a", "nan", "null", "tbd", "todo", "skip", "nothing"}


def guidance(rules: ScoringRules) -> str:
    if rules.scorer == "label":
        return f"Write one of: {', '.join(rules.labels)}."
    if rules.scorer in LIST_SCORERS:
        return f"List the {rules.scorer}, separated by commas, semicolons or lines. If there are none, write {NONE}."
    return "Write the answer as the model should give it."


def answer_of(typed: str, rules: ScoringRules) -> str:
    text = typed.strip()
    try:
        if rules.scorer == "label":
            return str(read_answer(text, rules).label)
        if rules.scorer in LIST_SCORERS:
            items = read_answer(text, rules).items if text.startswith(("[", "{")) else _items(text)
            return json.dumps(list(items), ensure_ascii=False)
        read_answer(text, rules)
    except Unreadable as reason:
        raise FlashEvalError(f"'{excerpt(text, 60)}' cannot be read ({reason}). {guidance(rules)}") from None
    return "\n".join(text.splitlines())


def as_typed(answer: str, rules: ScoringRules) -> str:
    """What to show in a field or a cell; typing it again gives the same answer."""
    try:
        plain = "; ".join(read_answer(answer, rules).items) or NONE
        return plain if rules.scorer in LIST_SCORERS and answer_of(plain, rules) == answer else answer
    except (Unreadable, FlashEvalError):
        return answer


def _items(text: str) -> list[str]:
    word = text.casefold().strip(" .()\"'-?\u2013\u2014")
    if word == NONE:
        return []
    items = [_BULLET.sub("", part.strip()) for part in _SEPARATOR.split(text) if any(map(str.isalnum, part))]
    if word in _UNCLEAR or not items:
        raise Unreadable("it names nothing")
    return items
