"""What the readers share: their result, and finding JSON in a reply."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from flash_eval_pipeline.core.errors import Unreadable

NOT_JSON = object()
FENCE = re.compile(r"```(?:\w*[ \t\r]*\n)?(.*)```", re.DOTALL)
DECORATION = " \t\r\n*_`\"'#“”"

_MAX_BRACKETS_IN_PROSE = 100
_DECODER = json.JSONDecoder()
_OPENING = re.compile(r"[\[{]")
# An opening that is meant as JSON, or that another follows before it is closed.
_JSON_OPENING = re.compile(r"""\[\s*["']|\{\s*["']|.[^\]}]{0,200}([\[{]|$)""")


@dataclass(frozen=True, slots=True)
class Reading:
    """What an answer says."""

    items: tuple[str, ...] = ()
    label: str | None = None
    confidence: Fraction | None = None
    score: Fraction | None = None  # a sentiment score, where the answer gave one
    value: Any = None  # for the user's own scorer
    cleaned: bool = False  # a code fence or prose had to be removed


def whole_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return NOT_JSON


def json_in_prose(text: str, read: Callable[[Any], Reading]) -> Reading | None:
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
            try:
                readings.add(read(value))
            except Unreadable:
                if '"' in text[opening.start() : position]:  # more than a citation such as [1]
                    raise
    raise Unreadable("broken JSON")


def folded(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.casefold(): value for key, value in fields.items()}
