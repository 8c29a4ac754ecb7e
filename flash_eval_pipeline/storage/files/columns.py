"""Refuses rows among which a needed field never appears."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError, suggest
from flash_eval_pipeline.storage.files.row import Row

_HELD_ROWS = 200
_NAMES_SHOWN = 30


def require_columns(rows: Iterable[Row], columns: Sequence[str], place: str) -> Iterator[Row]:
    """Pass the rows on. The first few are held back, so a small file is refused before any is used."""
    rows = iter(rows)
    missing = list(columns)
    held: list[Row] = []
    names: dict[str, None] = {}
    for count, row in enumerate(rows):
        held.append(row)
        missing = [column for column in missing if not row.has(column)]
        if not missing:
            break
        if count < _HELD_ROWS:
            names |= dict.fromkeys(field_names(row))
        else:
            yield from held
            held.clear()
    if missing and (names or held):
        raise missing_column(place, missing[0], list(names))
    yield from held
    yield from rows


def missing_column(place: str, column: str, names: Sequence[str]) -> FlashEvalError:
    shown = ", ".join(name[:40] for name in names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
    nearest = suggest(column, [name[:100] for name in names])
    remedy = nearest if nearest.startswith("Did") else "Add the field, or correct its name."
    return FlashEvalError(f"{place} has no field '{column}'. It has: {shown or 'none'}. {remedy}")


def field_names(row: Row) -> list[str]:
    """The row's fields, then the dotted paths into them."""
    inner = (path for name in row.values for path in _inner_paths(name, row.structured(name)))
    return list(islice(chain(row.values, inner), 1000))


def _inner_paths(prefix: str, value: Any) -> Iterator[str]:
    for name, inner in value.items() if isinstance(value, dict) else ():
        yield f"{prefix}.{name}"
        yield from _inner_paths(f"{prefix}.{name}", inner)
