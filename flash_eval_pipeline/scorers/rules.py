"""Everything that decides a sample's score."""

from typing import Any

from flash_eval_pipeline.core.contract.scoring import ScorerOptions
from flash_eval_pipeline.core.record import added

LATEST = 2


class ScoringRules(ScorerOptions):
    scorer: str
    threshold: float
    version: int = added(1)  # of reading and scoring; a stored run is verified by the one that it was made with
    reader: str | None = None
    aliases: dict[str, str] = {}  # normalised, with chains resolved
    any_tag: bool = added(False)  # the operation lists no `labels`
    stop_words: list[str] = added([])  # of a language other than English, as they were when locked
    json_schema: dict[str, Any] | None = added(None)
    code: dict[str, str] = {}  # file name to source, for the user's own reader or scorer
