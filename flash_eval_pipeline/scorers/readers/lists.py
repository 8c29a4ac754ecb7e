"""Lists of entities or themes."""

import re
from dataclasses import replace
from typing import Any

from flash_eval_pipeline.core.errors import Unreadable
from flash_eval_pipeline.core.limits import MAX_ANSWER_ITEMS, MAX_ITEM_CHARS
from flash_eval_pipeline.core.text import storable
from flash_eval_pipeline.scorers.readers.reading import (
    DECORATION,
    FENCE,
    NOT_JSON,
    Reading,
    folded,
    json_in_prose,
)
from flash_eval_pipeline.scorers.rules import ScoringRules

_BULLET = re.compile(r"(?:[-*+]\s|[•\u2013]|\(?\d{1,3}[.)](?!\d))\s*")
_INLINE_NUMBER = re.compile(r"(?<=\s)(?=\d{1,2}[.)]\s)")
_COMMA = re.compile(r";|,(?!\d{3}\b)")
_LEAD_IN = re.compile(r"[^:]{0,60}\b(?:themes?|topics?|entities)\b[^:]{0,40}:", re.IGNORECASE)
_CHECKBOX = re.compile(r"^([ \t]*[-*+] )\[[ xX]\] ", re.MULTILINE)
_REFUSAL = re.compile(
    r"(?:sorry|unfortunately|as an ai|i(?:.m| am) (?:sorry|unable|not able)|i (?:apologi[sz]e|can ?not|can.t|won.t))\b",
    re.IGNORECASE,
)
_NOTHING_FOUND = re.compile(
    r"(?:none|n/a)\W*$|there (?:is|are) no\b|no \w* ?(?:themes|topics|entities)\b", re.IGNORECASE
)
_SIGN_OFF = re.compile(r"let me know|i hope|hope this|would you like|note:", re.IGNORECASE)


def read_list(text: str, value: Any, rules: ScoringRules) -> Reading:
    if value is not NOT_JSON and not isinstance(value, str):
        return _list_from_json(value, rules.scorer)
    if _REFUSAL.match(text.lstrip(DECORATION)):
        raise Unreadable("refused")
    text = _CHECKBOX.sub(r"\1", text)
    if reading := json_in_prose(text, lambda found: _list_from_json(found, rules.scorer)):
        return reading
    if rules.scorer == "themes" or rules.plain_lists:
        return _plain_list(value if isinstance(value, str) else text)
    raise Unreadable("no JSON list")


def _list_from_json(value: Any, usual_key: str) -> Reading:
    if isinstance(value, dict):
        value = next(iter(value.values())) if len(value) == 1 else folded(value).get(usual_key)
    if not isinstance(value, list):
        raise Unreadable("JSON that holds no list")
    names = [folded(item).get("name") if isinstance(item, dict) else item for item in value]
    return _checked(names)


def _plain_list(text: str) -> Reading:
    fenced = FENCE.search(text)
    body = (fenced[1] if fenced else text).strip()
    if _NOTHING_FOUND.match(body):
        raise Unreadable("prose in place of a list")
    if body.startswith(("[", "{")) or '{"' in body:
        raise Unreadable("JSON that holds no list")
    lead_in = None if _BULLET.match(body) else _LEAD_IN.match(body)
    body = body[lead_in.end() :].removeprefix("**").strip() if lead_in else body
    lines = [line.strip() for line in body.splitlines() if line.strip()]
    if len(lines) == 1 and body.startswith(("1.", "1)")):
        lines = _INLINE_NUMBER.split(body)
    bulleted = [line[bullet.end() :] for line in lines if (bullet := _BULLET.match(line))]
    kept = bulleted or [line for line in lines if not (line.endswith(":") or _SIGN_OFF.match(line))]
    items = _COMMA.split(kept[0]) if len(kept) == 1 and not bulleted else kept
    names = [item.strip(DECORATION + ",;") for item in items if any(map(str.isalnum, item))]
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
    if not together.isascii():
        names = list(map(storable, names))
    return Reading(items=tuple(names))
