"""From a model's raw text to the list or label that it gives. Nothing is ever repaired or guessed."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from flash_eval_pipeline.core.limits import MAX_ANSWER_CHARS, MAX_ANSWER_ITEMS, MAX_ITEM_CHARS
from flash_eval_pipeline.core.record import exact
from flash_eval_pipeline.parity.scoring.rules import ScoringRules

_MAX_BRACKETS_IN_PROSE = 100
_NOT_JSON = object()
_DECODER = json.JSONDecoder()
_OPENING = re.compile(r"[\[{]")
_JSON_OPENING = re.compile(r"""\[\s*(["'{\[]|$)|\{\s*(["']|$)""")
_FENCE = re.compile(r"```(?:\w*[ \t\r]*\n)?(.*)```", re.DOTALL)
_BULLET = re.compile(r"(?:[-*+]\s|[•\u2013]|\(?\d{1,3}[.)](?!\d))\s*")
_INLINE_NUMBER = re.compile(r"(?<=\s)(?=\d{1,2}[.)]\s)")
_COMMA = re.compile(r";|,(?!\d{3}\b)")
_LEAD_IN = re.compile(r"[^:]{0,60}\b(?:themes?|topics?|entities)\b[^:]{0,40}:", re.IGNORECASE)
_REFUSAL = re.compile(
    r"(?:sorry|as an ai|i(?:['\u2019]m| am) (?:sorry|unable|not able)|i can(?:not|['\u2019]t))\b", re.I
)
_CAPTION = re.compile(r"[*_#\s]{0,8}((?:[^\W\d_]{1,20} ?){1,3})[*_]{0,3}:")
_NEGATION = re.compile(r"\b(?:not|no|non|never|neither)\b", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(?:\d{1,9}(?:\.\d{1,30})?|\.\d{1,30})")
_DECORATION = " \t\r\n*_`\"'#“”"


class Unreadable(Exception):
    """An answer that cannot be used. The message is the reason that reports count it under."""


@dataclass(frozen=True, slots=True)
class Reading:
    """What an answer says."""

    items: tuple[str, ...] = ()
    label: str | None = None
    confidence: Fraction | None = None
    score: Fraction | None = None  # a sentiment score, where the answer gave one
    value: Any = None  # for the user's own scorer
    cleaned: bool = False  # a code fence or prose had to be removed


def read_answer(text: str, rules: ScoringRules) -> Reading:
    if len(text) > MAX_ANSWER_CHARS:
        raise Unreadable(f"longer than {MAX_ANSWER_CHARS:,} characters")
    if not (text := text.strip()):
        raise Unreadable("empty")
    value = _whole_json(text)
    if value is None or value == {}:
        raise Unreadable("null or an empty object")
    if rules.scorer == "label":
        return _read_label(text, value, rules)
    if rules.scorer in ("entities", "themes"):
        return _read_list(text, value, rules)
    return Reading(value=text if value is _NOT_JSON else value)


def band_label(score: Fraction, band: float) -> str:
    return "positive" if score >= exact(band) else "negative" if score <= -exact(band) else "neutral"


def _whole_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _json_in_prose(text: str, read: Callable[[Any], Reading]) -> Reading | None:
    """The one answer among the JSON values in a text. Parts of broken JSON are never taken for it."""
    readings: set[Reading] = set()
    position = 0
    for _ in range(_MAX_BRACKETS_IN_PROSE):
        if not (opening := _OPENING.search(text, position)):
            if len(readings) > 1:
                raise Unreadable("several different answers")
            return replace(readings.pop(), cleaned=True) if readings else None
        try:
            value, position = _DECODER.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            if _JSON_OPENING.match(text, opening.start()):
                raise Unreadable("broken JSON") from None
            position = opening.end()
        else:
            with suppress(Unreadable):
                readings.add(read(value))
    raise Unreadable("broken JSON")


def _read_list(text: str, value: Any, rules: ScoringRules) -> Reading:
    if value is not _NOT_JSON and not isinstance(value, str):
        return _list_from_json(value, rules.scorer)
    if reading := _json_in_prose(text, lambda found: _list_from_json(found, rules.scorer)):
        return reading
    if rules.scorer == "themes" or rules.plain_lists:
        return _plain_list(value if isinstance(value, str) else text)
    raise Unreadable("no JSON list")


def _list_from_json(value: Any, usual_key: str) -> Reading:
    if isinstance(value, dict):
        value = next(iter(value.values())) if len(value) == 1 else _folded(value).get(usual_key)
    if not isinstance(value, list):
        raise Unreadable("JSON that holds no list")
    names = [_folded(item).get("name") if isinstance(item, dict) else item for item in value]
    return _checked(names)


def _plain_list(text: str) -> Reading:
    fenced = _FENCE.search(text)
    body = (fenced[1] if fenced else text).strip()
    if _REFUSAL.match(body):
        raise Unreadable("refused")
    if body.startswith(("[", "{")) or '{"' in body:
        raise Unreadable("JSON that holds no list")
    lead_in = None if _BULLET.match(body) else _LEAD_IN.match(body)
    body = body[lead_in.end() :].removeprefix("**").strip() if lead_in else body
    lines = [line.strip() for line in body.splitlines() if line.strip()]
    if len(lines) == 1 and body.startswith(("1.", "1)")):
        lines = _INLINE_NUMBER.split(body)
    bulleted = [line[bullet.end() :] for line in lines if (bullet := _BULLET.match(line))]
    kept = bulleted or [line for line in lines if not line.endswith(":")]
    items = _COMMA.split(kept[0]) if len(kept) == 1 and not bulleted else kept
    names = [item.strip(_DECORATION + ",;") for item in items if any(map(str.isalnum, item))]
    if not names:
        raise Unreadable("no list")
    return replace(_checked(names), cleaned=bool(fenced or lead_in) or len(kept) < len(lines))


def _checked(names: list[Any]) -> Reading:
    if len(names) > MAX_ANSWER_ITEMS:
        raise Unreadable(f"more than {MAX_ANSWER_ITEMS} items")
    try:
        together = "".join(names)
    except TypeError:
        raise Unreadable("items that are neither text nor objects with a name") from None
    if max(map(len, names), default=0) > MAX_ITEM_CHARS:
        raise Unreadable(f"an item longer than {MAX_ITEM_CHARS:,} characters")
    if not together.isascii():  # JSON can spell half of a surrogate pair, which no file can store
        names = [name.encode(errors="replace").decode() for name in names]
    return Reading(items=tuple(names))


def _read_label(text: str, value: Any, rules: ScoringRules) -> Reading:
    if label := _label_named(text, rules):
        return Reading(label=label)
    if isinstance(value, dict):
        return _label_from_json(value, rules)
    if value is _NOT_JSON and (reading := _json_in_prose(text, lambda found: _label_from_json(found, rules))):
        return reading
    fenced = _FENCE.fullmatch(text)
    rest = fenced[1].strip() if fenced else text
    if (caption := _CAPTION.match(rest)) and not _NEGATION.search(caption[1]):
        rest = rest[caption.end() :]
    cleaned = rest != text
    if label := _label_named(rest, rules):
        return Reading(label=label, cleaned=cleaned)
    score = Fraction(bare) if _NUMBER.fullmatch(bare := _undecorated(rest)) else _number(value)
    if score is None:
        raise Unreadable("not one of the labels")
    return Reading(label=_label_of_score(score, rules), score=score, cleaned=cleaned)


def _label_from_json(value: Any, rules: ScoringRules) -> Reading:
    fields = _folded(value) if isinstance(value, dict) else {}
    score, confidence = _number(fields.get("score")), _number(fields.get("confidence"))
    if confidence is not None and not 0 <= confidence <= 1:
        confidence = None
    given = [fields[key] for key in ("label", "sentiment") if fields.get(key) is not None]
    labels = {_label_named(str(word), rules) for word in given if not isinstance(word, list | dict)} - {None}
    if len(labels) == 1:
        return Reading(label=labels.pop(), confidence=confidence, score=score)
    if given or score is None:
        raise Unreadable("not one of the labels" if given else "JSON with no label, sentiment or score")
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


def _spelt_as_in(folded: str, names: list[str]) -> str:
    return next((name for name in names if name.casefold() == folded), "")


def _undecorated(text: str) -> str:
    return text.strip(_DECORATION).removesuffix(".").strip(_DECORATION)


def _number(value: Any) -> Fraction | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return Fraction(value)
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return exact(value)
    return None


def _folded(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.casefold(): value for key, value in fields.items()}
