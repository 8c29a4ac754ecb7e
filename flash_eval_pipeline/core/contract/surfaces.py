"""The contract's `surfaces`, `judge` and `experiments` sections."""

from pydantic import Field, NonNegativeFloat

from flash_eval_pipeline.core.contract.base import Name
from flash_eval_pipeline.core.contract.sources import Source
from flash_eval_pipeline.core.record import Record


class Surface(Record):
    """A place in the application where a model writes free text."""

    model: Name
    fallback: Name | None = Field(None, description="Answers a live call when the assigned model cannot.")
    inputs: str | Source | None = Field(None, description="Prompts for experiments: a file, or a source.")
    rubric: dict[str, str] | None = Field(None, description="Criterion to what it means.")


class Judge(Record):
    model: Name
    rubric: dict[str, str] | None = Field(None, description="Criterion to what it means.")


class Experiment(Record):
    """A live split of one surface's users between models."""

    surface: Name
    arms: dict[Name, NonNegativeFloat] = Field(description="Model to its weight.")
    active: bool = True
