"""Ruling on disagreements. A ruling belongs to the operation, so several people can share one batch."""

from collections.abc import Sequence

from starlette.applications import Starlette

from flash_eval_pipeline.core.requests import Message
from flash_eval_pipeline.parity.referees.disagreements import Disagreement
from flash_eval_pipeline.parity.referees.people import Docket
from flash_eval_pipeline.parity.shown import shown_turns
from flash_eval_pipeline.review.choosing import BlindChoice, choosing_app
from flash_eval_pipeline.review.session import ReviewSession
from flash_eval_pipeline.scorers.judge import Preference


def ruling_app(dockets: Sequence[Docket], session: ReviewSession) -> Starlette:
    places = {_key(docket, each.key): (docket, each) for docket in dockets for each in docket.batch}

    def chosen(_reviewer: str) -> dict[str, Preference]:
        return {_key(docket, key): side for docket in dockets for key, side in docket.choices().items()}

    def rule(key: str, side: Preference, reviewer: str) -> None:
        docket, disagreement = places[key]
        if docket.add({disagreement.key: side}, by=reviewer):
            done, total = docket.progress()
            session.outdate(docket.operation, is_urgent=done == total)

    return choosing_app(session, [_blind(*place) for place in places.values()], chosen, rule)


def _key(docket: Docket, key: str) -> str:
    """Two operations can hold the same disagreement, and each has its own ruling."""
    return f"{docket.operation}/{key}"


def _blind(docket: Docket, disagreement: Disagreement) -> BlindChoice:
    sample, contest = disagreement.sample, disagreement.contest
    has_prompt = contest.referee.task is not None and not sample.request
    return BlindChoice(
        _key(docket, disagreement.key),
        f"Blind ruling · {docket.operation}",
        [Message(role="user", content=disagreement.task)] if has_prompt else shown_turns(sample),
        disagreement.shown,
        docket.rubric,
        contest.scorer.is_prose,
        () if has_prompt else sample.articles,
    )
