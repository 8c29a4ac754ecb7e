"""Rating an experiment's pairs. Its name often holds its models' names, so the page does not show it."""

from starlette.applications import Starlette

from flash_eval_pipeline.pairwise.ratings import Ratings
from flash_eval_pipeline.review.choosing import BlindChoice, choosing_app
from flash_eval_pipeline.review.session import ReviewSession
from flash_eval_pipeline.scorers.judge import Preference


def rating_app(ratings: Ratings, session: ReviewSession, sample_size: int | None) -> Starlette:
    pairs = [
        BlindChoice(
            each.key,
            "Blind rating",
            each.pair.input.messages,
            each.shown,
            ratings.rubric,
            context=each.pair.input.context,
        )
        for each in ratings.sample(sample_size)
    ]

    def rate(key: str, side: Preference, rater: str) -> None:
        if ratings.add({key: side}, rater):
            done, total = ratings.progress(rater, sample_size)
            session.outdate(ratings.experiment, is_urgent=done == total)

    return choosing_app(session, pairs, ratings.choices, rate, ratings.raters)
