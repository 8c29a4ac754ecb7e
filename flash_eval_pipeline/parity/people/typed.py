"""A label as a person types it, on the page or in a sheet, and as it is stored: the way a model would answer."""

from flash_eval_pipeline.core.errors import FlashEvalError, Unreadable
from flash_eval_pipeline.reporting.formats import excerpt
from flash_eval_pipeline.scorers.lists import NONE
from flash_eval_pipeline.scorers.rules import ScoringRules
from flash_eval_pipeline.scorers.scorer import Scorer


def answer_of(typed: str, rules: ScoringRules) -> str:
    scorer, text = Scorer(rules), typed.strip()
    try:
        return scorer.from_typed(text)
    except Unreadable as reason:
        raise FlashEvalError(f"'{excerpt(text, 60)}' cannot be read ({reason}). {scorer.guidance}") from None


def as_typed(answer: str, rules: ScoringRules) -> str:
    """What to show in a field or a cell; typing it again gives the same answer."""
    scorer = Scorer(rules)
    try:
        plain = "; ".join(scorer.read_stored(answer).items) or NONE
        return plain if scorer.holds_items and scorer.from_typed(plain) == answer else answer
    except Unreadable:
        return answer
