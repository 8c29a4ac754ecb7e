"""Logged values, however they were encoded and their keys spelt."""

import json
import re
from functools import lru_cache
from typing import Any

_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


def decoded(value: Any) -> Any:
    """The object or list that a text spells, encoded once or twice. Any other value is given back."""
    inner = value
    for _ in range(2):
        if not (isinstance(inner, str) and inner.lstrip()[:1] in ("{", "[", '"')):
            break
        try:
            inner = json.loads(inner)
        except (ValueError, RecursionError):
            break
    return inner if isinstance(inner, dict | list) else value


@lru_cache(maxsize=4096)
def snake(key: str) -> str:
    return _HUMP.sub("_", key).lower()
