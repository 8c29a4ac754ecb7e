"""From a model's raw text to what it says. Nothing is ever repaired or guessed."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from flash_eval_pipeline.core.errors import Unreadable


@dataclass(frozen=True, slots=True)
class Reading:
    """What an answer says."""

    items: tuple[str, ...] = ()
    label: str | None = None
    confidence: Fraction | None = None
    score: Fraction | None = None  # a sentiment score, where the answer gave one
    value: Any = None  # whatever else its scorer compares
    cleaned: bool = False  # a code fence, prose or reasoning had to be removed
    ignored: frozenset[str] = field(default=frozenset(), compare=False)  # the keys that no score looks at


UNDER_KEY = "JSON with the answer under "


def under_another_key(path: str) -> Unreadable:
    return Unreadable(UNDER_KEY + repr(path[:60]))
