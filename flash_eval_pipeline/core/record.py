"""The base of every validated record, and exact arithmetic on the numbers people write."""

from fractions import Fraction
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")


class Record(BaseModel):
    """Immutable, and strict about unknown keys and numbers that are not finite."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def added(default: T, description: str | None = None) -> T:
    """A field that a stored record gained later. It is not written while it has its default, so no old hash moves."""
    return Field(default, description=description, exclude_if=lambda value: value == default)


def exact(number: float) -> Fraction:
    """The decimal as it was written: 0.85 is 17/20, not the nearest binary fraction."""
    return Fraction(str(number))
