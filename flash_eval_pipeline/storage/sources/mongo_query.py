"""The query that MongoDB runs for a request."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID

from bson import ObjectId, Regex

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.filters import with_literals
from flash_eval_pipeline.core.spelling import EPOCH_SECONDS, EPOCH_UNITS
from flash_eval_pipeline.storage.sources.extraction import SourceRequest, Window

Query = dict[str, Any]

_RUNS_CODE = ("$where", "$function", "$accumulator")
_OTHER_TYPES = ["object", "array", "binData", "bool", "regex", "javascript", "timestamp"]


def chosen(request: SourceRequest) -> list[Query]:
    """A clause each for the filter, the operation and the ids."""
    fields = request.source.fields
    clauses = [with_literals(request.source.filter)]
    if request.operation and fields.operation:
        name_or_blank = Regex(rf"^\s*({re.escape(request.operation)})?\s*$", "i")
        clauses.append({fields.operation: {"$in": [name_or_blank, None]}})
    if request.ids is not None:
        clauses.append({fields.id: {"$in": [form for id in sorted(request.ids) for form in _id_forms(id)]}})
    return clauses


def all_of(clauses: list[Query]) -> Query:
    given = [clause for clause in clauses if clause]
    return {"$and": given} if len(given) > 1 else next(iter(given), {})


def not_a_date(field: str) -> Query:
    return {field: {"$type": ["string", "number", "objectId", *_OTHER_TYPES]}}


def within(window: Window, *, only_dates: bool) -> Query:
    """Every document that may be in the window; the exact test is made on the rows that come back.

    MongoDB compares only like with like, so each way of storing a time needs its own range. A time that fits
    none of them is fetched too, to be read or refused by name.
    """
    field, start, end = window.field, window.start, window.end
    if only_dates:
        return {field: _range(start, end)}
    day = timedelta(days=1)  # An ISO string's own date can be a day off its date in UTC.
    seconds = int(start.timestamp()), int(end.timestamp())
    forms = [
        _range(start, end),
        _range(ObjectId.from_datetime(start), ObjectId.from_datetime(end)),
        _range(f"{start - day:%Y-%m-%d}", f"{end + day:%Y-%m-%d}"),
        *(_range(seconds[0] * unit, seconds[1] * unit) for unit in EPOCH_UNITS[:3]),
        {"$type": "string", "$not": Regex(r"^\d{4}-\d\d-\d\d")},
        {"$type": _OTHER_TYPES},
    ]
    epochs = [{field: _range(*(edge * unit for edge in EPOCH_SECONDS))} for unit in EPOCH_UNITS[:3]]
    return {"$or": [*({field: form} for form in forms), {field: {"$type": "number"}, "$nor": epochs}]}


def _range(start: object, end: object) -> Query:
    return {"$gte": start, "$lt": end}


def _id_forms(id: str) -> Iterator[object]:
    yield id
    if re.fullmatch(r"-?\d{1,19}", id) and abs(int(id)) < 2**63:
        yield int(id)
    if ObjectId.is_valid(id):
        yield ObjectId(id)
    if len(id) == 36:
        with suppress(ValueError):
            yield UUID(id)


def refuse_code(value: Any) -> None:
    if isinstance(value, dict):
        for key in value:
            if key in _RUNS_CODE:
                raise FlashEvalError(f"filter: {key} would run code on the server. Use $regex, $in or $expr.")
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        refuse_code(inner)
