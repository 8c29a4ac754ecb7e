"""Finds a dotted path in a row, however its names are spelt."""

import re
from functools import lru_cache
from typing import Any

from flash_eval_pipeline.storage.files.nested import parse_cell

ABSENT: Any = object()

# A leading underscore counts: `_id` is not `id`.
_WORD_BREAKS = re.compile(r"(?<=[^\s_.-])[\s_-]+")


def find(value: Any, path: str) -> Any:
    """The value at `path`, or ABSENT. A name after a list gives that field of each item, as in MongoDB."""
    if isinstance(value, str):
        value = parse_cell(value)
    if isinstance(value, dict):
        if path in value:
            return value[path]
        step = first_step(tuple(value), path)
        if step is None:
            return ABSENT
        name, rest = step
        return find(value[name], rest) if rest else value[name]
    if isinstance(value, list):
        index, _, rest = path.partition(".")
        if not index.isdecimal():
            return _from_each(value, path)
        if int(index) < len(value):
            return find(value[int(index)], rest) if rest else value[int(index)]
    return ABSENT


@lru_cache(maxsize=512)
def first_step(names: tuple[str, ...], path: str) -> tuple[str, str] | None:
    """The name that `path` starts with, and the rest of the path. The longest and most exact name wins."""
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        head, rest = ".".join(parts[:length]), ".".join(parts[length:])
        alike = [head] if head in names else [name for name in names if fold(name) == fold(head)]
        if len(alike) > 1:
            raise ValueError(f"it could be '{alike[0]}' or '{alike[1]}'. Rename one of them")
        if alike:
            return alike[0], rest
    return None


def _from_each(items: list[Any], path: str) -> Any:
    found = (find(item, path) for item in items if isinstance(item, dict))
    return [value for value in found if value is not ABSENT] or ABSENT


@lru_cache(maxsize=4096)
def fold(name: object) -> str:
    return _WORD_BREAKS.sub("", str(name).strip().casefold())
