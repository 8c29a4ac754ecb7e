"""The base of every validated record, and exact arithmetic on the numbers people write."""

from fractions import Fraction

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable, and strict about unknown keys and numbers that are not finite."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def exact(number: float) -> Fraction:
    """The decimal as it was written: 0.85 is 17/20, not the nearest binary fraction."""
    return Fraction(str(number))
