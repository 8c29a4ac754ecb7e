"""Finding JSON in a reply, for the scorers and the judge alike. Broken JSON is never repaired."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from flash_eval_pipeline.core.errors import Unreadable
from flash_eval_pipeline.scorers.readers import Reading

NOT_JSON = object()
FENCE = re.compile(r"```(?:\w*[ \t\r]*\n)?(.*)```", re.DOTALL)

_MAX_BRACKETS_IN_PROSE = 100
_ANY = re.compile(r"[\[{]"), json.JSONDecoder()
# Judges write line breaks into their reasons as they are.
_OBJECTS = re.compile(r'\{\s*["}]'), json.JSONDecoder(strict=False)
# An opening that is meant as JSON, or that another follows before it is closed.
_JSON_OPENING = re.compile(r"""\[\s*["']|\{\s*["']|.[^\]}]{0,200}([\[{]|$)""")


def whole_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return NOT_JSON


def fenced_json(text: str) -> Any:
    """The JSON value in a text's only code fence."""
    fenced = FENCE.search(text)
    return whole_json(re.sub(r"(?i)\Ajson\b", "", fenced[1])) if fenced else NOT_JSON


def json_values(text: str, only_objects: bool = False) -> Iterator[tuple[Any, str]]:
    """Each outermost list or object in a text, with its source. Parts of broken JSON are never taken for one."""
    openings, decoder = _OBJECTS if only_objects else _ANY
    position = 0
    for _ in range(_MAX_BRACKETS_IN_PROSE):
        if not (opening := openings.search(text, position)):
            return
        try:
            value, position = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            if _JSON_OPENING.match(text, opening.start()):
                break
            position = opening.end()
        else:
            yield value, text[opening.start() : position]
    raise Unreadable("broken JSON")


def json_in_prose(text: str, read: Callable[[Any], Reading]) -> Reading | None:
    """The one answer among the JSON values in a text."""
    readings: list[Reading] = []
    for value, source in json_values(text):
        try:
            readings.append(read(value))
        except Unreadable:
            if '"' in source:  # more than a citation such as [1]
                raise
    if any(other != readings[0] for other in readings):
        raise Unreadable("several different answers")
    return replace(readings[0], cleaned=True) if readings else None


def json_answer(text: str) -> Any:
    """The one list or object that a text gives in a code fence or in prose."""
    if isinstance(value := fenced_json(text), dict | list):
        return value
    values = [value for value, source in json_values(text) if '"' in source]
    if not values:
        raise Unreadable("no JSON")
    if any(other != values[0] for other in values):
        raise Unreadable("several different answers")
    return values[0]


def folded(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.casefold(): value for key, value in fields.items()}


def at_path(value: Any, path: str | None) -> Any:
    """What a key, or a dotted path of keys, holds, in any case. None if it is not there."""
    if path is None or not isinstance(value, dict):
        return None
    fields, (first, _, rest) = folded(value), path.casefold().partition(".")
    return fields.get(path.casefold(), at_path(fields.get(first), rest or None))


def paths_in(value: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """The dotted paths near the top of an object, with what each holds."""
    for key, inner in value.items() if depth and isinstance(value, dict) else ():
        yield key, inner
        yield from ((f"{key}.{path}", held) for path, held in paths_in(inner, depth - 1))
