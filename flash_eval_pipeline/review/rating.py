"""The page on which a person rates pairs. No model's name, and nothing of the judge's, reaches the browser."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.pairwise.ratings import CHOICES, Ratings
from flash_eval_pipeline.review.server import page, read_form


def rating_app(ratings: Ratings, rater: str, sample_size: int | None) -> Starlette:
    """It offers no way to skip: a pair passed over would make the rest no random sample."""
    sample = {each.key: each for each in ratings.sample(sample_size)}
    keys = list(sample)

    def show(request: Request) -> Response:
        chosen = ratings.choices(rater)
        done, asked = [key for key in keys if key in chosen], request.query_params.get("pair", "")
        key = asked if asked in done else next((key for key in keys if key not in chosen), None)
        place = keys.index(key) if key else len(keys)
        return page(
            "rating.html.j2",
            rater=rater,
            rubric=ratings.rubric,
            key=key,
            asked=key and sample[key].pair.input,
            answers=key and sample[key].shown,
            chosen=chosen.get(key or ""),
            earlier=keys[place - 1] if place else None,
            place=place + 1,
            done=len(done),
            total=len(keys),
        )

    async def save(request: Request) -> Response:
        form = await read_form(request)
        key, choice = str(form.get("pair")), CHOICES.get(str(form.get("choice")))
        if key not in sample or choice is None:
            raise FlashEvalError("That is no rating of a pair in this sample. Go back and reload the page.")
        ratings.add({key: choice}, rater)
        return RedirectResponse("/", 303)

    return Starlette(routes=[Route("/", show), Route("/ratings", save, methods=["POST"])])
