"""The contract's `surfaces`, `judge` and `experiments` sections."""

from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeFloat

from flash_eval_pipeline.core.contract.base import Name
from flash_eval_pipeline.core.contract.sources import Source
from flash_eval_pipeline.core.record import Record


def _distinct_criteria(rubric: dict[str, str]) -> dict[str, str]:
    names = {name.strip().casefold() for name in rubric}
    if not rubric or "" in names or len(names) < len(rubric):
        raise ValueError("a rubric needs one or more criteria, each with a name of its own")
    return rubric


Rubric = Annotated[dict[str, str], AfterValidator(_distinct_criteria)]


class Surface(Record):
    """A place in the application where a model writes free text."""

    model: Name
    fallback: Name | None = Field(None, description="Answers a live call when the assigned model cannot.")
    inputs: str | Source | None = Field(None, description="Prompts for experiments: a file, or a source.")
    rubric: Rubric | None = Field(None, description="Criterion to what it means.")


class Judge(Record):
    model: Name
    rubric: Rubric | None = Field(None, description="Criterion to what it means.")
    structured: bool = Field(False, description="Have the provider enforce the verdict's JSON schema.")


class Experiment(Record):
    """A live split of one surface's users between models."""

    surface: Name
    arms: dict[Name, NonNegativeFloat] = Field(description="Model to its weight.")
    active: bool = True
