"""A first guess at a contract's `source` and `operations`, from the first rows of an export."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError, Unreadable
from flash_eval_pipeline.scorers.readers import Reading
from flash_eval_pipeline.scorers.rules import LATEST, ScoringRules
from flash_eval_pipeline.scorers.scorer import Scorer
from flash_eval_pipeline.storage.files import Row, read_rows
from flash_eval_pipeline.storage.files.columns import field_names

_ROWS_SEEN = 1000
_MOST_LABELS = 20
_LONGEST_LABEL = 40
# For each part of a sample, patterns for its field's name, the likeliest first.
_NAMES = {
    "id": ("(input|trace|request)_?id", "_?id|uuid", ".*_id"),
    "operation": ("operation|op|task|operation_(name|type)",),
    "timestamp": ("timestamp|created(_?at)?", "time|date|ts|.*_at|.*_(time|date)"),
    "articles": ("articles|documents",),
    "model": ("model(_name|_id)?",),
    "latency_ms": ("(latency|duration)_?ms",),
    "input_tokens": ("(input|prompt)_?tokens",),
    "output_tokens": ("(output|completion)_?tokens",),
}
_TEXT = "input_?text|(.*_)?(text|body|content|input|html|prompt)(_html)?"
_ANSWER = ".*(output|answer|response|reply|result|completion|predict|label|sentiment|entit|theme|topic|tone|haiku).*"
_PROMPTS = {"entities": "prompts/entities.md", "label": "prompts/sentiment.md", "themes": "prompts/themes.md"}


@dataclass(frozen=True)
class Proposal:
    fields: dict[str, str]
    operations: dict[str, dict[str, Any]]
    has_html: bool
    unused: list[str]


def propose(path: Path) -> Proposal:
    rows = list(islice(read_rows(path, columns=[]), _ROWS_SEEN))
    names = list(dict.fromkeys(name for row in rows for name in field_names(row)))
    fields: dict[str, str] = {}
    for part, patterns in _NAMES.items():
        candidates = (name for pattern in patterns for name in names if re.fullmatch(pattern, _plain(name)))
        if found := next((name for name in candidates if _fits(rows, part, name)), None):
            fields[part] = found
    if "id" not in fields:
        fields |= dict([("id", name) for name in names if _is_key(rows, name)][:1])
    named = [name for name in names if name not in fields.values() and re.fullmatch(_ANSWER, name.lower())]
    # What lies in one object with an answer is likely to be another answer.
    parents = tuple(name.rpartition(".")[0] + "." for name in named if "." in name)
    answers = named + [name for name in names if name.startswith(parents) and name not in (*named, *fields.values())]
    texts = [name for name in names if name not in (*fields.values(), *answers) and _is_text(rows, name)]
    if texts:
        fields["text"] = max(texts, key=lambda name: (bool(re.fullmatch(_TEXT, _plain(name))), _size(rows, name)))
    operations = _operations(rows, fields, answers)
    for part, known in (("the id", "id" in fields), ("the input text", texts), ("the stored answer", operations)):
        if not known:
            raise FlashEvalError(
                f"{path.name}: cannot tell which field is {part}. It has: {', '.join(names[:30]) or 'no rows'}. "
                "Run `flash-eval init` without --from, and fill in `source.fields`."
            )
    has_html = any(re.search(r"</\w+>|<br", row.text(fields["text"]) or "") for row in rows)
    used = [*fields.values(), *(each["source"]["fields"]["baseline"] for each in operations.values())]
    unused = [name for name in names if not any(f"{each}.".startswith(f"{name}.") for each in used)]
    return Proposal(fields, operations, has_html, unused)


def _operations(rows: Sequence[Row], fields: dict[str, str], answers: list[str]) -> dict[str, dict[str, Any]]:
    """One for each value of the operation field, or else one for each field that holds answers."""
    groups: dict[str | None, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.text(fields["operation"]) if "operation" in fields else None, []).append(row)
    operations: dict[str, dict[str, Any]] = {}
    for group, members in groups.items():
        scorers = {name: found for name in answers if (found := _scorer(members, name, f"{group or ''} {name}"))}
        # Of a wrapper and the list inside it, the inner field is the surer.
        leaves = [name for name in scorers if not any(other.startswith(f"{name}.") for other in scorers)]
        for name in leaves[:1] if group else leaves:
            operations[group or _plain(name).strip("_")] = scorers[name] | {"source": {"fields": {"baseline": name}}}
    return operations


def _scorer(rows: Sequence[Row], field: str, hint: str) -> dict[str, Any] | None:
    texts = [text for row in rows if (text := row.text(field))]

    def readings(scorer: str) -> list[Reading]:
        found = [reading for text in texts if (reading := _read(text, scorer))]
        return found if 2 * len(found) > len(texts) else []

    labels = sorted({text.strip().casefold() for text in texts})
    about_themes = re.search("theme|topic", hint.lower())
    if readings("label"):
        scorer = "label"
    elif readings("entities") or (about_themes and any(len(each.items) > 1 for each in readings("themes"))):
        scorer = "themes" if about_themes else "entities"
    elif 1 < len(labels) <= min(_MOST_LABELS, len(texts) / 2) and max(map(len, labels)) <= _LONGEST_LABEL:
        return {"scorer": "label", "prompt": _PROMPTS["label"], "labels": labels}
    else:
        return None
    aliases = {"aliases": "alias_table/aliases.csv"} if scorer == "entities" else {}
    return {"scorer": scorer, "prompt": _PROMPTS[scorer], **aliases}


def _read(text: str, scorer: str) -> Reading | None:
    try:
        return Scorer(ScoringRules(scorer=scorer, threshold=1, version=LATEST)).read_stored(text)
    except Unreadable:
        return None


def _fits(rows: Sequence[Row], part: str, name: str) -> bool:
    read: Callable[[Row, str], Any] = {"id": Row.identifier, "timestamp": Row.moment}.get(part, Row.text)
    try:
        values = [value for row in rows if (value := read(row, name)) is not None]
    except FlashEvalError:
        return False
    return bool(values) and (part != "id" or _MOST_LABELS * len(set(values)) > len(values))


def _is_key(rows: Sequence[Row], name: str) -> bool:
    values = {row.text(name) or " " for row in rows}
    return len(values) == len(rows) and not any(" " in value for value in values)


def _is_text(rows: Sequence[Row], name: str) -> bool:
    values = [value for row in rows if (value := row.structured(name)) is not None]
    return bool(values) and all(isinstance(value, str) for value in values)


def _size(rows: Sequence[Row], name: str) -> int:
    return sum(len(row.text(name) or "") for row in rows)


def _plain(name: str) -> str:
    return re.sub(r"\W+", "_", name.rpartition(".")[2].strip().lower())
