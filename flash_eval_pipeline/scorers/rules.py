"""Everything that decides a sample's score."""

from typing import Literal

from flash_eval_pipeline.core.contract.operations import SENTIMENTS
from flash_eval_pipeline.core.record import Record, added

LATEST = 2


class ScoringRules(Record):
    scorer: str
    threshold: float
    version: int = added(1)  # of reading and scoring; a stored run is verified by the one that it was made with
    reader: str | None = None
    aliases: dict[str, str] = {}  # normalised, with chains resolved
    plain_lists: bool = False
    labels: list[str] = list(SENTIMENTS)
    synonyms: dict[str, str] = {}
    neutral_band: float | None = None
    overlap: Literal["smaller", "union"] = "smaller"
    code: dict[str, str] = {}  # file name to source, for the user's own reader or scorer
