"""The fields of a log's first rows, and what their values look like."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError, Unreadable
from flash_eval_pipeline.llm.formats.values import decoded, snake
from flash_eval_pipeline.storage.files import Row

_DEEPEST = 3
_MOST_KEYS = 60  # An object with more is keyed by data, such as companies' names, and has no fields of its own.
_TRIED = 200


class Columns:
    """Fields by their dotted paths, the outer ones first."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.names = list(_paths([row.values for row in rows], "", _DEEPEST))

    def named(self, *patterns: str) -> Iterator[str]:
        """Those whose last step is spelt like a pattern, in the order of the patterns."""
        return (name for pattern in patterns for name in self.names if re.fullmatch(pattern, plain_name(name)))

    def values(self, name: str, read: Callable[[Row, str], Any] = Row.text) -> list[Any]:
        """The field's values that are not blank, or none if any cannot be read so."""
        try:
            return [value for row in self.rows if (value := read(row, name)) is not None]
        except FlashEvalError:
            return []

    def share(self, name: str, test: Callable[[Any], object]) -> float:
        """Of the values, spread over the rows, those that pass a test."""
        values = self.values(name, Row.get)
        values = values[:: len(values) // _TRIED + 1]
        return sum(_passes(test, value) for value in values) / len(values) if values else 0.0

    def children(self, name: str) -> list[str]:
        return [each for each in self.names if each.rpartition(".")[0] == name]

    def drop(self, name: str, keep: str = "") -> None:
        """Forget a field and those inside it, but for inner paths that match `keep`."""
        inside = f"{name}."
        self.names = [
            each
            for each in self.names
            if each != name and not (each.startswith(inside) and not re.fullmatch(keep, each.removeprefix(inside)))
        ]


def plain_name(name: str) -> str:
    return re.sub(r"\W+", "_", snake(name.rpartition(".")[2].strip()))


def _paths(objects: list[dict[str, Any]], prefix: str, depth: int) -> Iterator[str]:
    keys = Counter(key for each in objects for key in each)
    if prefix and len(keys) > _MOST_KEYS:
        return
    yield from (f"{prefix}{key}" for key in keys)
    for key in keys if depth > 1 else ():
        inner = [value for each in objects if isinstance(value := decoded(each.get(key)), dict)]
        yield from _paths(inner, f"{prefix}{key}.", depth - 1)


def _passes(test: Callable[[Any], object], value: Any) -> bool:
    try:
        return bool(test(value))
    except Unreadable:
        return False
