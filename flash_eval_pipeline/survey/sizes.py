"""How many samples a new contract draws, and whether those are enough for a cascade."""

from flash_eval_pipeline.core.contract.operations import Gates
from flash_eval_pipeline.core.contract.sources import Source
from flash_eval_pipeline.parity.cascades.sizing import ample_size
from flash_eval_pipeline.scorers.scorer import scorer_class
from flash_eval_pipeline.survey.operations import SurveyedOperation

_FOR_PROSE = 300  # settles the wider margin of free text, each sample of which a referee must be paid to read
_FOR_A_CASCADE = 200  # on fewer, hardly one answer may be flagged


def sample_size(surveyed: SurveyedOperation) -> int:
    """Enough to settle the gates, as far as the log goes. A fifth of its rows are left for `try`."""
    enough = _FOR_PROSE if _is_prose(surveyed) else ample_size(Gates()) or 0
    return max(min(enough, surveyed.usable * 4 // 5 // 10 * 10), int(Source().sample_size))


def suits_a_cascade(surveyed: SurveyedOperation) -> bool:
    """Free text is nearly always flagged, so no rule could keep any of it."""
    return sample_size(surveyed) >= _FOR_A_CASCADE and not _is_prose(surveyed)


def _is_prose(surveyed: SurveyedOperation) -> bool:
    return scorer_class(str(surveyed.fit.scorer)).is_prose
