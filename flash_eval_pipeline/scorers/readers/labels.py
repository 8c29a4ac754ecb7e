"""Labels, and sentiment scores that stand for one."""

import math
import re
from fractions import Fraction
from typing import Any

from flash_eval_pipeline.core.errors import Unreadable
from flash_eval_pipeline.core.record import exact
from flash_eval_pipeline.scorers.readers.reading import (
    DECORATION,
    FENCE,
    NOT_JSON,
    Reading,
    folded,
    json_in_prose,
)
from flash_eval_pipeline.scorers.rules import ScoringRules

# Only captions that announce the answer: "Negative: 0.9" and "Ruled out: positive" do not.
_CAPTION = re.compile(
    r"[*_#\s]{0,8}(?:(?:the|my|overall|final|predicted|market|news|sentiment) ){0,2}"
    r"(?:sentiment|label|answer|class|classification|category|tone|polarity|prediction|result|output|response|verdict|score)"
    r"(?: is)?[*_]{0,3}:",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+]?(?:\d{1,9}(?:\.\d{1,30})?|\.\d{1,30})")


def band_label(score: Fraction, band: float) -> str:
    return "positive" if score >= exact(band) else "negative" if score <= -exact(band) else "neutral"


def read_label(text: str, value: Any, rules: ScoringRules) -> Reading:
    if label := _label_named(text, rules):
        return Reading(label=label)
    if isinstance(value, dict):
        return _label_from_json(value, rules)
    if value is NOT_JSON and (reading := json_in_prose(text, lambda found: _label_from_json(found, rules))):
        return reading
    fenced = FENCE.fullmatch(text)
    rest = fenced[1].strip() if fenced else text
    if caption := _CAPTION.match(rest):
        rest = rest[caption.end() :]
    cleaned = rest != text
    if label := _label_named(rest, rules):
        return Reading(label=label, cleaned=cleaned)
    score = Fraction(bare) if _NUMBER.fullmatch(bare := _undecorated(rest)) else _number(value)
    if score is None:
        raise Unreadable("not one of the labels")
    return Reading(label=_label_of_score(score, rules), score=score, cleaned=cleaned)


def _label_from_json(value: Any, rules: ScoringRules) -> Reading:
    fields = folded(value) if isinstance(value, dict) else {}
    score, confidence = _number(fields.get("score")), _number(fields.get("confidence"))
    if confidence is not None and not 0 <= confidence <= 1:
        confidence = None
    given = [fields[key] for key in ("label", "sentiment") if fields.get(key) is not None]
    words = [word for word in given if isinstance(word, str)] or given
    if words:
        label, *others = {_label_named(str(word), rules) for word in words}
        if others or label is None:
            raise Unreadable("not one of the labels")
        return Reading(label=label, confidence=confidence, score=score)
    # Beside a label under some other key, a score is that label's confidence.
    if score is None or any(isinstance(word, str) and _label_named(word, rules) for word in fields.values()):
        raise Unreadable("JSON with no label, sentiment or lone score")
    return Reading(label=_label_of_score(score, rules), confidence=confidence, score=score)


def _label_of_score(score: Fraction, rules: ScoringRules) -> str:
    if rules.neutral_band is None:
        raise Unreadable("a number, and the operation sets no `neutral_band`")
    return _spelt_as_in(band_label(score, rules.neutral_band), rules.labels)


def _label_named(text: str, rules: ScoringRules) -> str | None:
    for word in (text.casefold(), _undecorated(text).casefold()):
        if label := _spelt_as_in(word, rules.labels):
            return label
        if synonym := _spelt_as_in(word, list(rules.synonyms)):
            return _spelt_as_in(rules.synonyms[synonym].casefold(), rules.labels)
    return None


def _spelt_as_in(word: str, names: list[str]) -> str:
    return next((name for name in names if name.casefold() == word), "")


def _undecorated(text: str) -> str:
    return text.strip(DECORATION).removesuffix(".").strip(DECORATION)


def _number(value: Any) -> Fraction | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return Fraction(value)
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return exact(value)
    return None
