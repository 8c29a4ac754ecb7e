"""The page on which a person chooses between two answers, blind. Rating and ruling are both done on it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.requests import Message
from flash_eval_pipeline.review.server import page, read_form
from flash_eval_pipeline.review.session import ReviewSession
from flash_eval_pipeline.scorers.judge import CHOICES, Preference


@dataclass(frozen=True)
class BlindChoice:
    """All that the browser gets of one pair. It names no model, and holds nothing of a judge's."""

    key: str
    heading: str
    turns: Sequence[Message]
    answers: tuple[str | None, str | None]
    rubric: Mapping[str, str]
    is_prose: bool = True
    articles: Sequence[str] = ()
    context: str | None = None


def choosing_app(
    session: ReviewSession,
    pairs: Sequence[BlindChoice],
    chosen_by: Callable[[str], Mapping[str, Preference]],
    choose: Callable[[str, Preference, str], None],
    earlier: Callable[[], Iterable[str]] = tuple,
) -> Starlette:
    """`chosen_by(reviewer)` gives the sides chosen so far by key, and `choose(key, side, reviewer)` stores one.

    There is no way to skip: a pair passed over would make the rest no random sample.
    """
    keys = [pair.key for pair in pairs]

    async def show(request: Request) -> Response:
        reviewer = session.reviewer(request)
        chosen, asked = chosen_by(reviewer), request.query_params.get("pair")
        waiting = next((place for place, key in enumerate(keys) if key not in chosen), len(keys))
        place = keys.index(asked) if asked in keys[:waiting] else waiting
        return page(
            "choice.html.j2",
            reviewer=reviewer,
            pair=pairs[place] if place < len(pairs) else None,
            chosen=chosen,
            keys=keys,
            place=place,
        )

    async def save(request: Request) -> Response:
        form = await read_form(request)
        key, side = str(form.get("pair")), CHOICES.get(str(form.get("choice")))
        if key not in keys or side is None:
            raise FlashEvalError("That pair is not part of this review, so nothing was saved. Reload the first page.")
        choose(key, side, session.reviewer(request))
        return RedirectResponse("/", 303)

    return session.app([Route("/", show), Route("/ratings", save, methods=["POST"])], earlier)
